package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// Each application below answers with this if any of its parsers takes a request for /login.
const servedLogin = "served login"

func goRouter(t *testing.T) string {
	mux := http.NewServeMux()
	mux.HandleFunc("/login", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, servedLogin) })
	return strings.TrimPrefix(app(t, func(w http.ResponseWriter, r *http.Request) {
		if path.Clean(r.URL.Path) == "/login" { // as a router does that cleans paths in place of redirecting
			r.URL.Path, r.URL.RawPath = "/login", ""
		}
		mux.ServeHTTP(w, r)
	}), "http://")
}

func nginxRouter(t *testing.T) string {
	addr := testserver.FreeAddr(t)
	return startNginx(t, addr, fmt.Sprintf(`access_log off; server { listen %s; location ~* ^/login/?$ { return 200 %q; } location / { return 204; } }`, addr, servedLogin))
}

func nodeRouter(t *testing.T) string {
	program, addr := testserver.Program(t, "NODE", "node"), testserver.FreeAddr(t)
	return testserver.Start(t, addr, program, "--no-deprecation", "-e", fmt.Sprintf(`
		const parsers = [u => new URL(u, "http://a").pathname, u => require("url").parse(u).pathname, u => decodeURIComponent(new URL(u, "http://a").pathname)];
		const isLogin = u => parsers.some(parse => { try { return /^\/login\/?$/i.test(parse(u)) } catch { return false } });
		require("http").createServer((req, res) => res.end(isLogin(req.url) ? %q : "")).listen(%s, "127.0.0.1");`, servedLogin, testserver.Port(addr))).Addr
}

// phpRouter returns the directory of an application that routes by hand, and with Symfony.
func phpRouter(t *testing.T) string {
	routing := testserver.Program(t, "SYMFONY_ROUTING", "Symfony's router", "/usr/share/php/Symfony/Component/Routing/autoload.php")
	return filepath.Dir(write(t, t.TempDir(), "index.php", fmt.Sprintf(`<?php
		use Symfony\Component\{HttpFoundation, Routing};
		require %q; require %q;
		$routes = new Routing\RouteCollection;
		$routes->add("login", new Routing\Route("/login.{_format}", ["_format" => "html"]));
		$info = HttpFoundation\Request::createFromGlobals()->getPathInfo();
		try { $found = (new Routing\Matcher\UrlMatcher($routes, new Routing\RequestContext))->match($info); } catch (Exception) { $found = false; }
		$path = (string) parse_url($_SERVER["REQUEST_URI"], PHP_URL_PATH);
		foreach ([$path, rawurldecode($path), rawurldecode($info), $_SERVER["PATH_INFO"] ?? ""] as $route) {
			$found = $found || preg_match("~^login$~i", trim($route, "/"));
		}
		echo $found ? %q : "";`, routing, filepath.Join(routing, "../../HttpFoundation/autoload.php"), servedLogin)))
}

// targets returns spellings of /login, and of paths that are near it or near a skipped one.
func targets(n int) []string {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(pieces ...string) (text string) {
		for range random.IntN(3) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	all := []string{"/login#x", "//x/login", "//static/login", "/static/../login", "/login#/../static/a"}
	for len(all) < n {
		start := some("/", "/x", "/static", "/static/..", "/static/%2e%2e", "/static%2F..", "/static/..;", "/.", `/\x`, "/%2F", "/x:1", "/a@b", "/index.php", "/;", "/%5C", "/\t")
		name := []string{"/login", "/login", "/login", "/LOGIN", "/%6Cogin", "/log%69n", "login", `\login`, "%2Flogin", "/%256Cogin"}[random.IntN(10)]
		end := some("/", "#", "#x", "?", "?/static/", ";x", ".json", ".", "%20", "%0A", "%00", "%3F", "%23", "%2F", "/.", "/x/..", "/../static/a", "\xa0", "\xc2\xa0", `\`, "%2Ejson", ":1")
		if random.IntN(20) == 0 {
			start = "http://a" + start
		}
		all = append(all, start+name+end)
	}
	return all
}

func TestSlow_WhateverIsServedAsARouteWasCountedUnderIt(t *testing.T) {
	// Nothing fits these rules, so a request that reaches the application has escaped them.
	ruleSets := []string{"login: {match: [/login], limits: 0/m}", "site: {skip: [/static/, /health], limits: 0/m}"}
	// A layout starts the application, and returns the address for clients once the limiter has these rules.
	type layout func(t *testing.T, rules string) string
	behindCommand := func(start func(*testing.T) string) layout {
		return func(t *testing.T, rules string) string {
			return serve(t, "-c", configFile(t, "upstream: http://%s\nrules: {%s}", start(t), rules)).Addr
		}
	}
	layouts := map[string]layout{
		"go": behindCommand(goRouter), "nginx": behindCommand(nginxRouter), "node": behindCommand(nodeRouter),
		"php": behindCommand(func(t *testing.T) string { return servePHP(t, phpRouter(t)) }),
	}
	for name, start := range fronts {
		layouts["php behind "+name] = func(t *testing.T, rules string) string {
			return start(t, serve(t, "-c", configFile(t, "forward_auth: %s\nrules: {%s}", name, rules)).Addr, phpRouter(t))
		}
	}

	all := targets(*targetCount)
	for name, start := range layouts {
		t.Run(name, func(t *testing.T) {
			served := func(rules string) (found []string) {
				addr := start(t, rules)
				for _, target := range all {
					if send(t, addr, "GET "+target).body == servedLogin {
						found = append(found, target)
					}
				}
				return found
			}
			unlimited := served("")
			t.Logf("%d of %d targets are served as /login", len(unlimited), len(all))
			require.Greater(t, len(unlimited), len(all)/30)
			for _, rules := range ruleSets {
				assert.Empty(t, served(rules), rules)
			}
		})
	}
}

var targetCount = flag.Int("targets", 600, "how many spellings of a path to try")
