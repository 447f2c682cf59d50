package cli

import (
	"github.com/spf13/cobra"

	"github.com/stintml/stint/internal/dashboard"
)

func (a *app) uiCommand() *cobra.Command {
	var port int
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve the web dashboard",
		Long: `Serve a dashboard of every target's jobs, queues and nodes, until you press Ctrl-C.
It listens on this machine's loopback only, and the address that it prints holds the token that it needs.`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			if _, err := client.Target(); err != nil {
				return err
			}
			listener, err := listenOnLoopback(cmd.Context(), port)
			if err != nil && !cmd.Flags().Changed("port") {
				listener, err = listenOnLoopback(cmd.Context(), 0)
			}
			if err != nil {
				return err
			}
			server := dashboard.New(client, a.target)
			address := server.URL(listener.Addr())
			if err := a.printLine(map[string]string{"url": address}, address); err != nil {
				return err
			}
			a.say("open that address in a browser; Ctrl-C stops")
			return server.Serve(cmd.Context(), listener)
		},
	}
	// A fixed port keeps bookmarks working from one start to the next.
	cmd.Flags().IntVar(&port, "port", 7846, "the local `port` to listen on; 0 takes a free one")
	return cmd
}
