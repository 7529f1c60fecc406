package accesslog

import (
	"maps"
	"regexp"
)

// Servers names those whose logs are read without a format.
const Servers = "nginx, Apache, Caddy, Traefik, HAProxy, Envoy, IIS, Nginx Proxy Manager and AWS"

// nginx has the variables of a log_format.
var nginx = newDialect(map[role]string{
	client:  "remote_addr http_cf_connecting_ip http_x_real_ip proxy_protocol_addr proxy_add_x_forwarded_for http_x_forwarded_for",
	ended:   "msec time_iso8601 time_local",
	seconds: "request_time",
	status:  "status", user: "remote_user", host: "host http_host server_name", request: "request", method: "request_method",
	target: "request_uri uri", // The second is the path after any rewrite.
}, nil)

// extended has names for what other servers log, and nginx does not.
var extended = nginx.with(newDialect(map[role]string{number: "n", peer: "peer", started: "start", ended: "end", millis: "ms"}, nil))

func (d dialect) with(more dialect) dialect {
	both := maps.Clone(more)
	maps.Copy(both, d)
	return both
}

// A textFormat is that of a server whose lines are known by how they start. The first pattern that fits a line reads it.
// What follows the end of a pattern is ignored, as servers add fields there.
type textFormat struct {
	start    *regexp.Regexp
	patterns []*Format
}

func known(server, start string, patterns ...string) textFormat {
	t := textFormat{start: regexp.MustCompile("^" + start)}
	for _, pattern := range patterns {
		t.patterns = append(t.patterns, compile(pattern, server+"'s format", extended))
	}
	return t
}

var textFormats = []textFormat{
	known("ALB", `(https?|h2|grpcs|wss?) \d{4}-`,
		`$type $end $lb $peer $to $n $n $n $status $to_status $n $n "$request" "$http_user_agent" $cipher $tls $group "$trace" "$domain" "$certificate" $priority $start "`,
		`$type $end $lb $peer $to $n $n $n $status $to_status $n $n "$request" "$http_user_agent"`),
	known("ELB", `\d{4}-\S+Z \S+ \S+:\d+ `,
		`$start $lb $peer $to $n $request_time $n $status $to_status $n $n "$request" "$http_user_agent"`,
		`$start $lb $peer $to $n $request_time $n $status $to_status $n $n "$request"`),
	known("HAProxy", `\S+:\d+ \[\d\d/\w+/[\d:.]+\] `,
		`$peer [$start] $frontend $backend $n/$n/$n/$n/$ms $status $n $captures "$request"`),
	known("Envoy", `\[\d{4}-\S+\] "`, // The first is as Istio sets it.
		`[$start] "$request" $status $flags $details "$failure" $n $n $ms $n "$http_x_forwarded_for" "$http_user_agent" "$id" "$host" "$to" $cluster $from $local $remote_addr $rest`,
		`[$start] "$request" $status $flags $n $n $ms $n "$http_x_forwarded_for" "$http_user_agent" "$id" "$host"`),
	known("Nginx Proxy Manager", `\[\d\d/\S+ \S+\] \d{3} - .*\[Client `,
		`[$time_local] $status - $request_method $scheme $host "$request_uri" [Client $remote_addr] $sizes "$http_user_agent"`),
	known("Nginx Proxy Manager", `\[\d\d/.*\[Client `,
		`[$time_local] $cache $upstream_status $status - $request_method $scheme $host "$request_uri" [Client $remote_addr] $sizes "$http_user_agent"`),
}

// otherMessage matches what servers and rotation put in an access log, beside its requests.
var otherMessage = regexp.MustCompile(`^(\S+:\d+ \[\S+\] \S+/\S+: ` + // HAProxy, of a connection that failed
	`|(Proxy|Server|Backup Server|backend) \S+ (started|stopped|is|has) |\[(NOTICE|WARNING|ALERT)\] ` + // HAProxy, of itself
	`|\d{4}/\d\d/\d\d [\d:]+ \[\w+\] \d+#\d+: |/docker-entrypoint\.sh: |\d\d-[\w-]+\.sh: ` + // nginx, and its image
	`|\[\w{3} \w{3} \d\d [\d:.]+ \d{4}\] \[\w*:?\w+\] ` + // Apache's error log
	`|logfile turned over)`)

// A jsonFormat is that of a server whose lines are JSON objects.
type jsonFormat struct {
	names        dialect
	headerPrefix string
}

var (
	traefikJSON = jsonFormat{newDialect(map[role]string{
		client: "ClientHost", started: "StartUTC StartLocal", nanos: "Duration", status: "DownstreamStatus",
		user: "ClientUsername", host: "RequestHost", method: "RequestMethod", target: "RequestPath",
	}, nil), "request_"}

	// Envoy has no JSON format of its own. These are the names that Istio and Envoy Gateway give it.
	envoyJSON = jsonFormat{newDialect(map[role]string{
		client: "downstream_remote_address x_forwarded_for x-forwarded-for", started: "start_time", millis: "duration", status: "response_code",
		host: "authority :authority", method: "method", target: "path x-envoy-origin-path",
	}, map[string]string{
		"x_forwarded_for": "X-Forwarded-For", "x-forwarded-for": "X-Forwarded-For", "user_agent": "User-Agent", "user-agent": "User-Agent",
	}), "http_"}

	// The ranks of the usual other names are behind those of the variables' own.
	nginxJSON = jsonFormat{nginx.with(newDialect(map[role]string{
		ended: "msec time_iso8601 time_local time timestamp @timestamp", method: "request_method method", target: "request_uri uri path",
		status: "status status_code",
	}, map[string]string{"user_agent": "User-Agent", "x_forwarded_for": "X-Forwarded-For"})), "http_"}
)

// w3c has the names of the extended log file format, in lower case. Its headers are written as "cs(name)".
var w3c = newDialect(map[role]string{
	client: "c-ip", status: "sc-status", user: "cs-username", method: "cs-method", target: "cs-uri-stem cs-uri",
	host: "x-host-header cs-host cs(host)", // CloudFront has its own name in the last.
}, map[string]string{"x-forwarded-for": "X-Forwarded-For"})
