// Package server serves an open store to Kafka's clients, while the program goes on using it. Each table
// is a topic, and consumer groups keep their commits in the store. docs/serve.md is the manual.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/kafka/server"
	"github.com/foldlog/foldlog/store"
)

// Options are the settings of a server. With the zero value, whoever can connect can read, write and drop
// every table.
type Options struct {
	// ReadOnly refuses every client's change to a table. Groups still commit, unless the store itself
	// was opened with ReadOnly.
	ReadOnly bool
	// Advertise is the HOST:PORT at which clients are told to find the server. By default, each is told
	// the IP address at which it arrived.
	Advertise string
	// TLS, if set, is required of every client.
	TLS *tls.Config
	// UsersFile, if set, names a file that 'foldlog users' maintains. Every client must then
	// authenticate as one of its users. A change to the file counts within a second.
	UsersFile string
	// AllowRemote allows a TCP address other than loopback. With both TLS and UsersFile it is not needed.
	AllowRemote bool
	// Logger hears of refused requests and of failures. Nil is the store's.
	Logger hclog.Logger
}

// Serve answers the clients of listener until ctx ends, and then returns nil. If db is closed first,
// it returns store.ErrClosed. Either way it has closed the listener, and none of its goroutines is left.
// Nil options are the defaults.
//
// A writable store has one Serve at a time, and a second is store.ErrLocked. A store on a Kafka cluster
// is errors.ErrUnsupported.
func Serve(ctx context.Context, db *store.Store, listener net.Listener, opts *Options) error {
	if opts == nil {
		opts = new(Options)
	}
	s, err := server.New((*manager.Manager)(db), server.Options(*opts))
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	return s.Serve(ctx, listener)
}
