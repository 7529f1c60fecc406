# A dynamic configuration for Traefik's file provider, with "ratelimit serve --forward-auth traefik" on 127.0.0.1:8080.
# Behind a load balancer, also start Traefik with --entrypoints.NAME.forwardedHeaders.trustedIPs=NETWORK.
http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [no-upgrade, ratelimit]
      service: app
    # Its rule is longer, so it is tried first. Remove it if the application has no WebSockets.
    app-websockets:
      rule: PathPrefix(`/`) && HeaderRegexp(`Upgrade`, `(?i)^websocket$`)
      middlewares: [only-websocket, ratelimit]
      service: app
  middlewares:
    # After an upgrade to anything but a WebSocket, the connection could carry requests that are never checked.
    no-upgrade:
      headers:
        customRequestHeaders: {Upgrade: ""}
    only-websocket:
      headers:
        customRequestHeaders: {Upgrade: websocket}
    ratelimit:
      chain:
        middlewares: [ratelimit-prepare, ratelimit-check]
    # A balancer passes these on from its clients, who could then choose the request that is checked.
    ratelimit-prepare:
      headers:
        customRequestHeaders:
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
          X-Forwarded-Host: ""
    ratelimit-check:
      forwardAuth:
        address: http://127.0.0.1:8080/check
        # This keeps the balancer's X-Forwarded-For. The command decides which of its addresses to believe.
        trustForwardHeader: true
        maxResponseBodySize: 65536
        authResponseHeaders: [X-Ratelimit-Account, X-Ratelimit-Tier]
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:9000
