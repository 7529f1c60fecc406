package main

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// recipe returns the first block in a language on the manual's page about applications.
func recipe(t testing.TB, language string) string {
	page, err := os.ReadFile("../../docs/applications.md")
	require.NoError(t, err)
	return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(string(page))[1]
}

const (
	wordPressConfig = `<?php
define('DB_NAME', 'test'); define('DB_USER', 'test'); define('DB_PASSWORD', 'test'); define('DB_HOST', '%s'); define('DB_CHARSET', 'utf8mb4');
define('WP_HOME', 'http://%[2]s'); define('WP_SITEURL', 'http://%[2]s');
define('WP_HTTP_BLOCK_EXTERNAL', true); define('DISABLE_WP_CRON', true);
$table_prefix = 'wp_';
require_once ABSPATH . 'wp-settings.php';`

	wordPressInstall = `<?php
define('WP_INSTALLING', true);
function wp_new_blog_notification() {}
require __DIR__ . '/wp-load.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';
add_filter('pre_http_request', fn() => new WP_Error('offline'));
wp_install('Site', 'admin', 'admin@example.com', false, '', 'right');
foreach (['alice', 'bob'] as $name) wp_create_user($name, 'right', "$name@example.com");
echo 'installed';`
)

// wordPress sets up a copy of Debian's WordPress as the manual says, and returns the addresses of the command and of the site behind it.
func wordPress(t *testing.T) (limited, direct string) {
	installed := filepath.Dir(testserver.Program(t, "WORDPRESS", "/usr/share/wordpress/wp-load.php"))
	site := filepath.Join(t.TempDir(), "site")
	out, err := exec.Command("cp", "-a", installed, site).CombinedOutput()
	require.NoError(t, err, "%s", out)
	limited, direct = testserver.FreeAddr(t), testserver.FreeAddr(t)
	write(t, site, "wp-config.php", fmt.Sprintf(wordPressConfig, testserver.MySQL(t).Addr, limited))
	write(t, site, "setup.php", wordPressInstall)
	write(t, site, "whoami.php", recipe(t, "php"))

	php := phpFPM(t, "extension=mysqlnd", "extension=mysqli", "extension=ctype", "zend_extension=opcache", "display_errors=0")
	startNginx(t, direct, "access_log off;\n"+shipped(t, "php-upstream.conf", "127.0.0.1:9000", direct, "/var/www/html", site, "unix:/run/php/php8.2-fpm.sock", php))
	require.Contains(t, send(t, direct, "GET /setup.php").body, "installed")
	file := write(t, t.TempDir(), "ratelimit.yaml", strings.NewReplacer("127.0.0.1:9000", direct, "300/m", "60/m").Replace(recipe(t, "yaml")))
	testserver.Start(t, limited, self(t), beCommand, "serve", "--listen", limited, "--config", file)
	return limited, direct
}

func TestSlow_WordPress(t *testing.T) {
	addr, direct := wordPress(t)
	const formType = "Content-Type: application/x-www-form-urlencoded"
	logIn := func(client, user, password string, headers ...string) reply {
		body := url.Values{"log": {user}, "pwd": {password}}.Encode()
		return sendFrom(t, client, addr, "POST /wp-login.php", body, append(headers, formType)...)
	}
	sessionOf := func(r reply) string {
		require.Equal(t, http.StatusFound, r.status, r.body)
		var cookies []string
		for _, line := range r.header["Set-Cookie"] {
			cookie, _, _ := strings.Cut(line, ";")
			cookies = append(cookies, cookie)
		}
		return "Cookie: " + strings.Join(cookies, "; ")
	}

	t.Run("the sixth wrong password is refused, and right ones do not count", func(t *testing.T) {
		for range 7 {
			assert.Equal(t, http.StatusFound, logIn("127.0.1.1", "alice", "right").status)
		}
		for range 5 {
			assert.Contains(t, logIn("127.0.1.1", "alice", "wrong").body, "login_error")
		}
		refused := logIn("127.0.1.1", "alice", "wrong", "Accept: text/html,application/xhtml+xml,*/*;q=0.8")
		assert.Equal(t, http.StatusTooManyRequests, refused.status)
		assert.Equal(t, "text/html; charset=utf-8", refused.header.Get("Content-Type"))
		assert.Regexp(t, `Please try again in \d+ seconds`, refused.body)
		assert.Contains(t, logIn("127.0.1.1", "alice", "wrong", "Accept: */*").body, `"reason":"limit_exceeded"`)
		assert.Equal(t, http.StatusFound, logIn("127.0.1.2", "alice", "right").status, "a stranger has not locked her out")
	})

	t.Run("guesses from many addresses are stopped, however they are spelt", func(t *testing.T) {
		statuses := map[int]int{}
		for i := range 60 {
			statuses[logIn(fmt.Sprint("127.0.2.", 1+i%12), "admin", "wrong").status]++
		}
		assert.Equal(t, map[int]int{200: 50, 429: 10}, statuses)

		part := func(header, value string) string {
			return "--b\r\nContent-Disposition: form-data; " + header + "\r\n\r\n" + value + "\r\n"
		}
		const partsType = "Content-Type: multipart/form-data; boundary=b"
		password := part(`name="pwd"`, "right")
		for i, c := range [][3]string{
			{"", "log=+ADMIN+&pwd=right", formType}, {"", "log=%C3%A1dm%C4%B1n&pwd=right", formType}, {"", "log=ad%3Cx%3Emin&pwd=right", formType},
			{"", "log=ad%2541min&pwd=right", formType}, {"", "log=ad%26x%3Bmin&pwd=right", formType}, {"", "log=ad%E2%80%8Bmin&pwd=right", formType},
			{"", "log=%EF%BD%81dmin&pwd=right", formType}, {"", "log=x&log=admin&pwd=right", formType}, {"?log=x", "log=admin&pwd=right", formType},
			{"", "+l%6Fg%00%zz=admin&pwd=right", formType}, {"", "a=" + strings.Repeat("a", 1<<20) + "&log=admin&pwd=right", formType},
			{"", part(`name="log"`, "admin") + password + "--b--\r\n", partsType},
			{"", part(`name='log'`, "admin") + password + "--b--\r\n", partsType},
			{"", part(`name="log"; name*=utf-8''x`, "admin") + password + "--b--\r\n", partsType},
			{"", password + "--b--\r\n" + part(`name="log"`, "admin") + "--b--\r\n", partsType},
		} {
			request := "POST /wp-login.php" + c[0]
			require.Equal(t, http.StatusFound, sendBody(t, direct, request, c[1], c[2]).status, "WordPress takes it for admin: %.100q", c[1])
			got := sendFrom(t, fmt.Sprint("127.0.3.", i+1), addr, request, c[1], c[2])
			assert.Contains(t, []int{400, 429}, got.status, "%.100q", c[1])
		}
	})

	t.Run("each signed-in user has a quota, and static files have none", func(t *testing.T) {
		alice, bob := sessionOf(logIn("127.0.4.1", "alice", "right")), sessionOf(logIn("127.0.4.1", "bob", "right"))
		assert.Equal(t, map[int]int{200: 60, 429: 5}, tally(t, 65, addr, "GET /whoami.php", alice))
		assert.Equal(t, http.StatusTooManyRequests, sendFrom(t, "127.0.4.2", addr, "GET /", "", alice).status)
		assert.Contains(t, send(t, addr, "GET /whoami.php", bob).body, `{"account":"bob"}`)
		assert.Equal(t, map[int]int{401: 25}, tally(t, 25, addr, "GET /whoami.php", "Cookie: wordpress_logged_in_x=ended"), "an ended session is no guess")

		assert.Equal(t, map[int]int{200: 70}, tally(t, 70, addr, "GET /wp-admin/css/login.css?ver=6.1", alice))
		assert.Equal(t, http.StatusNotFound, send(t, addr, "GET /missing.css", alice).status)
		for _, request := range []string{"GET /index.php/x.css", "GET /index.php?a=.css", "GET /x.css?s=word", "POST /x.css", "POST /xmlrpc.php"} {
			assert.Equal(t, http.StatusTooManyRequests, send(t, addr, request, alice).status, request)
		}
	})
}
