package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/suggest"
)

func suggestCommand() *cobra.Command {
	var flags logFlags
	var spareText string
	cmd := &cobra.Command{
		Use:   "suggest LOG...",
		Short: "Choose limits from an access log",
		Long: "Suggest prints a configuration file whose limits would leave nearly all of a log's callers alone.\n" +
			"Its comments have the callers' peaks, the outliers, and the routes that need a rule of their own.\n" + logsHelp,
		Example: `  ratelimit suggest access.log > ratelimit.yaml
  ratelimit suggest /var/log/nginx/access.log* --spare 99.9 --html report.html`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			spare, err := parsePercentage(spareText)
			if err != nil {
				return err
			}
			var s *suggest.Suggestion
			err = flags.withLog(paths, nil, func(log *accesslog.Log) (err error) {
				s, err = suggest.Suggest(log, spare, flags.trustedProxies)
				return err
			})
			if err != nil {
				return err
			}
			return flags.write(cmd.OutOrStdout(), s.Report, s)
		},
	}
	cmd.Flags().StringVar(&spareText, "spare", "99%", "the `percentage` of callers that the limits have to leave alone")
	flags.addTo(cmd)
	return cmd
}

// parsePercentage reads "99%", "99" or "0.99". Nobody means to spare under one caller in a hundred, so the last is not ambiguous.
func parsePercentage(text string) (float64, error) {
	number, hasSign := strings.CutSuffix(text, "%")
	percentage, err := strconv.ParseFloat(number, 64)
	if !hasSign && percentage < 1 {
		percentage, err = strconv.ParseFloat(number+"e2", 64)
	}
	if valid := err == nil && percentage >= 50 && percentage <= 100; !valid {
		return 0, fmt.Errorf("--spare is %q; want the share of callers to leave alone, from 50%% to 100%%, as in 99.9%%", text)
	}
	return percentage, nil
}
