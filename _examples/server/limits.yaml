# The demo's limits, as its code has them. Start it with
#
#   make run ARGS="-limits _examples/server/limits.yaml"
#
# and edit this file while it runs. docs/limits-file.md describes the fields.

api:
  default: normal
  tiers:
    normal: 10/m
    vip: 100/m
  penalties: {period: 1m, steps: [{strikes: 5, ban: 24h}]}
  # overrides: {demo-vip: unlimited}
  # shadow: {normal: 5/m}

public:
  limits: 50/m
  penalties: {period: 1m, steps: [{strikes: 1, ban: 5m}]}

payments: [5/s, 1000/d]
failed-auth: 20/m

# Under /v1.
reports: 5/month
team: 3/m
requests: [60/m, 10/month soft]
tokens: 10000/m
streams: 2 in flight lease 3s
paced: 5/s
