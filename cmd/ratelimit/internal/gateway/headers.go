package gateway

import (
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
)

// The headers in which the application gets the verified caller.
const (
	accountHeader = "X-Ratelimit-Account"
	tierHeader    = "X-Ratelimit-Tier"
)

// forwardingHeaders are those by which frameworks learn from a proxy who the client is, or which
// scheme, host or path it asked for. A name that ends in a dash stands for all that start with it.
var forwardingHeaders = strings.Fields(`
	Forwarded Forwarded- X-Forwarded X-Forwarded- X-Real- X-Original- X-Envoy- X-Azure- X-Appengine- X-Arr-Ssl
	Client-Ip X-Client-Ip X-Cluster-Client-Ip True-Client-Ip X-True-Client-Ip X-Originating-Ip X-Remote-Ip X-Remote-Addr Remote-Addr
	Proxy-Client-Ip Wl-Proxy-Client-Ip X-Proxyuser-Ip X-Sucuri-Clientip Incap-Client-Ip Do-Connecting-Ip
	Cf-Connecting- Cf-Pseudo-Ipv4 Cf-Visitor Cloudfront-Viewer-Address Cloudfront-Forwarded-Proto Fastly-Client-Ip Fastly-Ssl Fly-Client-Ip Fly-Forwarded-
	X-Host X-Http-Host-Override X-Scheme X-Url-Scheme Front-End-Https
	X-Rewrite-Url X-Script-Name Script-Name Path-Info X-Sendfile-Type X-Accel-Mapping Proxy`)

func isForwarding(name string) bool {
	return slices.ContainsFunc(forwardingHeaders, func(known string) bool {
		return name == known || strings.HasSuffix(known, "-") && strings.HasPrefix(name, known)
	})
}

func namesCaller(name string) bool { return name == accountHeader || name == tierHeader }

// asRead returns the header that an application may take name for. PHP reads "X_Real_IP" as "X-Real-IP".
func asRead(name string) string { return http.CanonicalHeaderKey(routes.SignsAsDashes(name)) }

// removeForged removes the headers that a peer may not send. No proxy sets a respelt one, so that comes from its client.
func removeForged(h http.Header, fromTrustedProxy bool) {
	for name := range h {
		read := asRead(name)
		if namesCaller(read) || isForwarding(read) && (!fromTrustedProxy || read != name) {
			delete(h, name)
		}
	}
}

// limitUpgrade lets a connection become a WebSocket, and nothing else. After an upgrade to h2c or
// TLS it would carry more requests, which no rule would see. The request goes on as an ordinary one.
func limitUpgrade(h http.Header) {
	delete(h, "Http2-Settings")
	for protocol := range strings.SplitSeq(h.Get("Upgrade"), ",") {
		if strings.EqualFold(strings.TrimSpace(protocol), "websocket") {
			h.Set("Upgrade", "websocket")
			return
		}
	}
	delete(h, "Upgrade")
	delete(h, "Connection")
}
