# The service applies a change to the rules by itself. The other fields need "systemctl restart ratelimit".
listen: 127.0.0.1:8080
upstream: http://127.0.0.1:9000
state: /var/lib/ratelimit

rules:
  site: {limits: 50/m}
