package cli

import (
	"context"
	"fmt"
	"net"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/kafka/server"
	"github.com/foldlog/foldlog/store"
)

func (a *app) serveCommand() *cobra.Command {
	var listen string
	var readOnly, allowRemote, admin bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the tables to Kafka's clients",
		Long: `Speak Kafka's protocol as one node, with each table as a topic, until Ctrl-C.
What a client produces is as durable as a put, and is the table's state.

There are no consumer groups (give consumers a partition), no client
transactions, no TLS and no authentication.`,
		Example: `  foldlog serve &
  echo 'order/7:paid' | kcat -b 127.0.0.1:9092 -P -K: -t orders
  foldlog -d /var/lib/shop serve --read-only --listen 127.0.0.1:19092`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			address, err := listenAddress(listen, allowRemote)
			if err != nil {
				return err
			}
			return a.serve(cmd.Context(), address, readOnly, admin)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", "127.0.0.1:9092", "the `address` to listen on; port 0 takes a free one")
	flags.BoolVar(&readOnly, "read-only", false, "refuse writes; works beside a running application, and on a broker's directory")
	flags.BoolVar(&allowRemote, "allow-remote", false,
		"allow an address other than loopback; there is no authentication, so whoever can connect can read, write and drop every table")
	flags.BoolVar(&admin, "admin", false, "also serve the admin socket, so that put, config and the like work meanwhile")
	cmd.MarkFlagsMutuallyExclusive("admin", "read-only")
	return cmd
}

// listenAddress resolves a name once, so that what is checked is what is listened on.
func listenAddress(listen string, allowRemote bool) (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return nil, usagef("--listen takes HOST:PORT, such as 127.0.0.1:9092: %w", err)
	}
	if !allowRemote && !address.IP.IsLoopback() {
		return nil, usagef("%q is not a loopback address, and there is no authentication; "+
			"add --allow-remote only if all who can reach it may use every table", listen)
	}
	return address, nil
}

// serve listens first, so that a port in use leaves no new store behind.
func (a *app) serve(ctx context.Context, address *net.TCPAddr, readOnly, admin bool) error {
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()
	mode := owning
	if readOnly {
		mode = reading
	}
	return a.withStore(ctx, mode, func(s *store.Store) error {
		if admin {
			stop, err := startAdmin(ctx, s)
			if err != nil {
				return err
			}
			defer stop()
		}
		logger := hclog.New(&hclog.LoggerOptions{Name: "foldlog", Output: a.stderr})
		a.notef("serving %s on %s", a.dir, listener.Addr())
		return server.New((*manager.Manager)(s), logger).Serve(ctx, listener)
	})
}
