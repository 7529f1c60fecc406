package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE",
		Short: "Check a configuration file and its files of keys",
		Long: `Check reads a configuration file as serve would, and connects to nothing.
It exits with 0, or with 1 and the file, the line and the cause of the first mistake.`,
		Example: "  ratelimit check ratelimit.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := config.Load(new(config.Files), args[0])
			if err != nil {
				return err
			}
			if err := c.Server.CheckMode(); err != nil {
				_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "%s: to serve it, %v\n", args[0], err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: ok\n", args[0])
			return err
		},
	}
}
