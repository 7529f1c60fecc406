package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

const maxKeySize = 4096

func keyCommand() *cobra.Command {
	var tier string
	var fromStdin bool
	cmd := &cobra.Command{
		Use:   "key ACCOUNT",
		Short: "Make an API key, and its entry for a file of keys",
		Long: `Key writes an entry for a file of keys to standard output, and the new key to standard error.
The entry has only the key's SHA-256, so give the key to its owner now.`,
		Example: `  ratelimit key acme --tier vip >> keys.yaml
  ratelimit key acme --stdin < existing-key.txt >> keys.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			caller := accounts.Caller{Account: args[0], Tier: tier}
			if err := caller.Check(); err != nil {
				return err
			}
			key := accounts.KeyPrefix + rand.Text()
			if fromStdin {
				key, err = readKey(cmd.InOrStdin())
			} else {
				_, err = fmt.Fprintln(cmd.ErrOrStderr(), key)
			}
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), config.KeyEntry(key, caller))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&tier, "tier", "", "the account's `tier` (default: each rule's default)")
	cmd.Flags().BoolVar(&fromStdin, "stdin", false, "read an existing key from standard input")
	return cmd
}

func readKey(input io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(input, maxKeySize+1))
	key := strings.TrimSpace(string(text))
	if err == nil && (key == "" || len(text) > maxKeySize || strings.ContainsAny(key, "\r\n")) {
		err = errors.New("want one key of up to 4,096 bytes on standard input")
	}
	return key, err
}
