# A dynamic configuration for Traefik's file provider, with "ratelimit serve --forward-auth traefik" on 127.0.0.1:8080.
http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [ratelimit]
      service: app
  middlewares:
    ratelimit:
      forwardAuth:
        address: http://127.0.0.1:8080/check
        # With true, a peer that the entry point trusts could also choose the method and the path that are checked.
        trustForwardHeader: false
        maxResponseBodySize: 65536
        authResponseHeaders: [X-Ratelimit-Account, X-Ratelimit-Tier]
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:9000
