// Command ratelimit puts the limiter in front of an application in any language, as a
// reverse proxy or as a forward-auth service for nginx, Caddy or Traefik. It also chooses
// limits from access logs.
// The project's docs/command.md and docs/logs.md are its manual.
package main

import (
	"fmt"
	"os"
	_ "time/tzdata" // for calendar limits in an image that has no zones

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/internal/version"
)

func main() {
	root := &cobra.Command{
		Use:   "ratelimit",
		Short: "Rate limits, quotas and concurrency limits in front of any HTTP application",
		Example: `  ratelimit serve --upstream http://127.0.0.1:9000 --limit 50/m
  ratelimit serve --config ratelimit.yaml
  ratelimit check ratelimit.yaml
  ratelimit key acme --tier vip >> keys.yaml
  ratelimit usage --config ratelimit.yaml --month 2027-01 > usage.csv
  ratelimit replay access.log --limit 60/m
  ratelimit suggest access.log > ratelimit.yaml`,
		Version:       version.Number,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(serveCommand(), checkCommand(), keyCommand(), usageCommand(), replayCommand(), suggestCommand())
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "ratelimit:", err)
		os.Exit(1)
	}
}
