package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// maxCandidates bounds the memory of a replay, in which each candidate has a limiter of its own.
const maxCandidates = 16

// A candidateFlag is one --limit or --config.
type candidateFlag struct {
	value  string
	isFile bool
}

func replayCommand() *cobra.Command {
	var flags logFlags
	var given []candidateFlag
	cmd := &cobra.Command{
		Use:   "replay LOG... --limit LIMITS | --config FILE",
		Short: "Show who a limit would have refused, from an access log",
		Long: "Replay runs a log's requests through the limiter, on the log's clock, and says who would have been refused or banned, and when.\n" +
			"Give --limit or --config again to compare candidates.\n" + logsHelp,
		Example: `  ratelimit replay access.log access.log.1.gz --limit 60/m
  ratelimit replay access.log --limit 60/m --limit '120/m; 2000/h' --html report.html
  ratelimit replay access.log --config ratelimit.yaml --json`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			candidates, err := loadCandidates(given, flags.trustedProxies)
			if err != nil {
				return err
			}
			var result *replay.Report
			err = flags.withLog(paths, replay.Headers(candidates), func(log *accesslog.Log) (err error) {
				result, err = replay.Run(log, candidates, new(replay.Keys))
				return err
			})
			if err != nil {
				return err
			}
			return flags.write(cmd.OutOrStdout(), result, nil)
		},
	}
	collect := func(isFile bool) func(string) error {
		return func(value string) error {
			given = append(given, candidateFlag{value, isFile})
			return nil
		}
	}
	cmd.Flags().Func("limit", "`limits` to try for each address, such as 60/m", collect(false))
	cmd.Flags().FuncP("config", "c", "a configuration `file` whose rules to try", collect(true))
	_ = cmd.MarkFlagFilename("config", "yaml", "yml", "json") // It fails only for a flag that does not exist.
	flags.addTo(cmd)
	return cmd
}

func loadCandidates(given []candidateFlag, trustedProxies []string) (candidates []replay.Candidate, _ error) {
	if len(given) == 0 {
		return nil, errors.New(`want --limit, as in "--limit 60/m", or --config; to have limits chosen, use "ratelimit suggest"`)
	} else if len(given) > maxCandidates {
		return nil, fmt.Errorf("there are %d candidates, and one run takes up to %d", len(given), maxCandidates)
	}
	for _, flag := range given {
		load := config.FromLimit
		if flag.isFile {
			load = config.LoadRules
		}
		c, err := load(flag.value)
		if err != nil {
			return nil, err
		} else if len(c.Rules) == 0 {
			return nil, fmt.Errorf("%s has no rules to replay", flag.value)
		}
		if trustedProxies != nil {
			c.Server.TrustedProxies = trustedProxies
		}
		candidates = append(candidates, replay.Candidate{Name: flag.value, Config: c, Shadows: flag.isFile})
	}
	return candidates, nil
}
