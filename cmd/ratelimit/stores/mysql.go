package stores

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/ratelimit/ratelimit/sqlstore"
)

// parseMySQL takes the driver's options in the query, and the ssl-mode and ssl-ca of MySQL's own clients.
func parseMySQL(u *url.URL, password string) (Opener, error) {
	database := strings.TrimPrefix(u.Path, "/")
	if u.Hostname() == "" || database == "" {
		return nil, errors.New("want mysql://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	var sslMode, caFile string
	parameters := []string{"interpolateParams=true"}
	for parameter := range strings.SplitSeq(u.RawQuery, "&") {
		name, value, _ := strings.Cut(parameter, "=")
		switch plainName := strings.ToLower(withoutDashes.Replace(name)); {
		case plainName == "sslmode":
			sslMode = value
		case plainName == "sslca":
			caFile = u.Query().Get(name)
		case strings.Contains(plainName, "ssl"):
			return nil, fmt.Errorf("the mysql URL has the unknown parameter %.64q; for TLS, use ssl-mode and ssl-ca", name)
		default:
			// The driver would take a slash for the start of the database's name.
			parameters = append(parameters, strings.ReplaceAll(parameter, "/", "%2F"))
		}
	}
	parameters = append(parameters, "autocommit=1") // The store needs it, whatever the server's default is.

	// The address has to be in the DSN, as the driver takes from there the name that it expects in a certificate.
	addr := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	options, err := mysql.ParseDSN("tcp(" + addr + ")/?" + strings.Join(parameters, "&"))
	if err == nil {
		err = setMySQLTLS(options, sslMode, caFile)
	}
	if err != nil {
		return nil, fmt.Errorf("the mysql URL is not valid: %w", err)
	}
	inURL, _ := u.User.Password()
	options.User, options.Passwd, options.DBName = u.User.Username(), cmp.Or(password, inURL), database
	connector, err := mysql.NewConnector(options)
	return sqlOpener(connector, sqlstore.MySQL), err
}

var withoutDashes = strings.NewReplacer("-", "", "_", "")

// setMySQLTLS applies ssl-mode and ssl-ca, either of which may be empty.
func setMySQLTLS(options *mysql.Config, mode, caFile string) error {
	switch {
	case mode == "" && caFile == "":
		return nil
	case mode == "" && options.TLSConfig == "true":
		mode = "VERIFY_IDENTITY"
	case options.TLSConfig != "":
		return errors.New("it has tls as well as ssl-mode or ssl-ca; leave out tls")
	}
	roots, err := readRoots(caFile)
	if err != nil {
		return fmt.Errorf("ssl-ca: %w", err)
	}
	checkCA := &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection takes the place of the usual check.
		VerifyConnection:   func(state tls.ConnectionState) error { return verifyCertificate(state, roots, "") },
	}
	// Whoever names a CA expects it to be checked, in any mode.
	encrypt := checkCA
	if caFile == "" {
		encrypt = &tls.Config{InsecureSkipVerify: true}
	}
	switch strings.ToUpper(mode) {
	case "DISABLED":
	case "PREFERRED":
		options.TLS, options.AllowFallbackToPlaintext = encrypt, true
	case "REQUIRED":
		options.TLS = encrypt
	case "VERIFY_CA", "":
		options.TLS = checkCA
	case "VERIFY_IDENTITY":
		options.TLS = &tls.Config{RootCAs: roots}
	default:
		return errors.New("want an ssl-mode of DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	return nil
}

// readRoots returns the certificates in a PEM file. Without a file it returns nil, which stands for the system's.
func readRoots(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s has no certificate in PEM form", file)
	}
	return roots, nil
}
