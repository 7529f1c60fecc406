package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/suggest"
)

func suggestCommand() *cobra.Command {
	var flags logFlags
	var spareText string
	cmd := &cobra.Command{
		Use:   "suggest LOG...",
		Short: "Choose limits from an access log",
		Long: "Suggest prints a configuration file whose limits stop a log's outliers, and leave its other callers alone.\n" +
			"Its comments have the callers' peaks, the outliers, and the routes that need a rule of their own.\n" + logsHelp,
		Example: `  ratelimit suggest access.log > ratelimit.yaml
  ratelimit suggest /var/log/nginx/access.log* --html report.html`,
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			options := suggest.Options{TrustedProxies: flags.trustedProxies}
			if cmd.Flags().Changed("spare") {
				if options.Spare, err = parsePercentage(spareText); err != nil {
					return err
				}
			}
			var s *suggest.Suggestion
			err = flags.withLog(paths, replay.KeyHeaders, func(log *accesslog.Log) (err error) {
				s, err = suggest.Suggest(log, options)
				return err
			})
			if err != nil {
				return err
			}
			return flags.write(cmd.OutOrStdout(), s.Report, s)
		},
	}
	cmd.Flags().StringVar(&spareText, "spare", "", "leave this `percentage` of callers alone, in place of all but the outliers")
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
