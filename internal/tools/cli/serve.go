package cli

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/kafka/auth"
	"github.com/foldlog/foldlog/internal/kafka/server"
	"github.com/foldlog/foldlog/store"
)

// serveFlags are those of serve.
type serveFlags struct {
	server.Options
	listen, tlsCert, tlsKey string
	admin                   bool
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the tables to Kafka's clients",
		Long: `Speak Kafka's protocol as one node, with each table as a topic, until Ctrl-C.
What a client produces is as durable as a put, and is the table's state.
Consumer groups keep their commits in the store. There are no client
transactions.

An address other than loopback needs both TLS and --users, or --allow-remote.`,
		Example: `  foldlog serve &
  echo 'order/7:paid' | kcat -b 127.0.0.1:9092 -P -K: -t orders
  foldlog -d /var/lib/shop serve --read-only --listen 127.0.0.1:19092
  foldlog serve --listen :9093 --advertise db.example.com:9093 \
    --tls-cert cert.pem --tls-key key.pem --users users.json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.prepare(cmd); err != nil {
				return err
			}
			address, err := listenAddress(f.listen, f.MayBeRemote())
			if err != nil {
				return err
			}
			return a.serve(cmd.Context(), address, f)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:9092", "the `address` to listen on; port 0 takes a free one")
	flags.StringVar(&f.Advertise, "advertise", "", "tell clients to connect to `HOST:PORT`, and not to the address at which they arrived")
	flags.BoolVar(&f.ReadOnly, "read-only", false, "refuse writes and groups; works beside a running application, and on a broker's directory")
	flags.StringVar(&f.tlsCert, "tls-cert", "", "require TLS, with the certificate chain in this PEM `FILE`")
	flags.StringVar(&f.tlsKey, "tls-key", "", "the PEM `FILE` of the certificate's private key")
	flags.StringVar(&f.UsersFile, "users", "", "require SASL, with the users in this `FILE`; see 'foldlog users'")
	flags.BoolVar(&f.AllowRemote, "allow-remote", false,
		"allow any address, even with no authentication, where whoever can connect can read, write and drop every table")
	flags.BoolVar(&f.admin, "admin", false, "also serve the admin socket, so that put, config and the like work meanwhile")
	cmd.MarkFlagsMutuallyExclusive("admin", "read-only")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

// prepare reads and checks what the flags name, so that a mistake leaves no new store behind.
func (f *serveFlags) prepare(cmd *cobra.Command) error {
	for _, name := range []string{"tls-cert", "tls-key", "users"} {
		// A shell variable that is not set must not switch a protection off.
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return usagef("--%s is empty; give a file", name)
		}
	}
	if _, err := server.ParseEndpoint(f.Advertise); err != nil {
		return err
	}
	if f.UsersFile != "" {
		if _, err := auth.Read(f.UsersFile); err != nil {
			return err
		}
	}
	if f.tlsCert == "" {
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(f.tlsCert, f.tlsKey)
	if err != nil {
		return fmt.Errorf("reading --tls-cert and --tls-key, which must be PEM, the key unencrypted: %w", err)
	}
	f.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	return nil
}

// listenAddress resolves a name once, so that what is checked is what is listened on.
func listenAddress(listen string, allowRemote bool) (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return nil, usagef("--listen takes HOST:PORT, such as 127.0.0.1:9092: %w", err)
	}
	if !allowRemote && !address.IP.IsLoopback() {
		return nil, usagef("%q is not a loopback address, and there is no TLS or no authentication; "+
			"add --allow-remote only if all who can reach it may be trusted, or else --tls-cert, --tls-key and --users", listen)
	}
	return address, nil
}

// serve listens first, so that a port in use leaves no new store behind.
func (a *app) serve(ctx context.Context, address *net.TCPAddr, f serveFlags) error {
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()
	mode := owning
	if f.ReadOnly {
		mode = reading
	}
	return a.withStore(ctx, mode, func(s *store.Store) error {
		if f.admin {
			stop, err := startAdmin(ctx, s)
			if err != nil {
				return err
			}
			defer stop()
		}
		f.Logger = hclog.New(&hclog.LoggerOptions{Name: "foldlog", Output: a.stderr})
		node, err := server.New((*manager.Manager)(s), f.Options)
		if err != nil {
			return err
		}
		a.notef("serving %s on %s", a.dir, listener.Addr())
		return node.Serve(ctx, listener)
	})
}
