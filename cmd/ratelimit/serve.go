package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/server"
)

func serveCommand() *cobra.Command {
	var flags config.Flags
	var path, logFormat string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Limit requests, as a reverse proxy or as a forward-auth service",
		Long: `Serve limits each client's address, from flags alone, or follows the rules of a file.
It applies changes to that file by itself, or at once on SIGHUP. On SIGTERM it finishes the requests under way.`,
		Example: `  ratelimit serve --upstream http://127.0.0.1:9000 --limit 50/m
  ratelimit serve --upstream http://127.0.0.1:9000 --limit '5/s; 1000/d' --store redis://127.0.0.1:6379
  ratelimit serve --forward-auth nginx --limit 50/m
  ratelimit serve --config ratelimit.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := setLogFormat(logFormat); err != nil {
				return err
			}
			if path == "" && len(flags.Limits) == 0 {
				return errors.New(`want --limit, as in "--limit 50/m", or --config`)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			go func() {
				<-ctx.Done()
				stop() // A second signal ends the process at once.
			}()
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			return server.Run(ctx, server.Source{Path: path, Flags: flags, Reload: reload})
		},
	}
	f := cmd.Flags()
	f.StringVarP(&path, "config", "c", "", "the configuration `file`; the other flags replace its fields")
	f.StringVar(&flags.Listen, "listen", "", "the `address` to listen on (default "+config.DefaultListen+")")
	f.StringVar(&flags.Upstream, "upstream", "", "the application's `URL`")
	f.StringVar(&flags.ForwardAuth, "forward-auth", "", "answer the checks of a `proxy` at /check: nginx, caddy or traefik")
	f.StringArrayVar(&flags.Limits, "limit", nil, "the `limits` for each address, such as 50/m")
	f.StringVar(&flags.Store, "store", "", "the `URL` of a store that instances share (default memory)")
	f.StringVar(&flags.State, "state", "", "the `directory` in which the memory store outlasts a restart, or none (default as the platform has it)")
	f.StringSliceVar(&flags.TrustedProxies, "trusted-proxies", nil, "the `networks` whose X-Forwarded-For names the client")
	f.StringVar(&logFormat, "log", "text", "the log's `format`: text or json")
	cmd.MarkFlagsMutuallyExclusive("upstream", "forward-auth")
	cmd.MarkFlagsMutuallyExclusive("config", "limit")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagFilename("config", "yaml", "yml", "json")
	_ = cmd.RegisterFlagCompletionFunc("forward-auth", cobra.FixedCompletions(config.Proxies, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("log", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func setLogFormat(format string) error {
	switch format {
	case "text":
		slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	case "json":
		slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	default:
		return fmt.Errorf("--log is %q; want text or json", format)
	}
	return nil
}
