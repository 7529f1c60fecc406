package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/server"
	"github.com/ratelimit/ratelimit/ledger"
)

func usageCommand() *cobra.Command {
	var flags config.Flags
	var path, month string
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Print what each caller has used of its calendar quotas, as CSV",
		Long: `Usage reads the ledger that serve keeps, whether or not that is running. Give it the same file,
and any of --listen, --store and --state that serve has. If it exits with 1, its output is incomplete.`,
		Example: `  ratelimit usage --config ratelimit.yaml
  ratelimit usage --config ratelimit.yaml --month 2027-01 > usage.csv`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			first, err := time.Parse("2006-01", month)
			if cmd.Flags().Changed("month") && err != nil {
				return fmt.Errorf(`--month is %.32q; want a year and a month, as in "2027-01"`, month)
			}
			c := &config.Config{Server: config.Server{Listen: config.DefaultListen}}
			if path != "" {
				if c, err = config.LoadStorage(path); err != nil {
					return err
				}
			}
			flags.Place(&c.Server)
			kept, err := server.ReadLedger(cmd.Context(), &c.Server)
			if err != nil {
				return err
			}
			if month == "" {
				return ledger.WriteCSV(cmd.OutOrStdout(), ledger.Running(cmd.Context(), kept, time.Now()))
			}
			return ledger.WriteCSV(cmd.OutOrStdout(), ledger.Month(cmd.Context(), kept, first.Year(), first.Month()))
		},
	}
	f := cmd.Flags()
	f.StringVarP(&path, "config", "c", "", "the configuration `file`")
	f.StringVar(&month, "month", "", "print the periods that begin in this `month`, such as 2027-01 (default those that are running)")
	f.StringVar(&flags.Listen, "listen", "", "the `address` that serve listens on, which names its state file")
	f.StringVar(&flags.Store, "store", "", "the `URL` of the store")
	f.StringVar(&flags.State, "state", "", "the `directory` of the state file")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml", "json") // This fails only for a flag that does not exist.
	return cmd
}
