// Package server is one node that speaks Kafka's protocol, with a store's tables as its topics.
//
// Each connection has one goroutine, which answers its requests in order. Connections meet only in
// the tables' commit queues, in the coordinator of groups, and in the limits that limits.go lists.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/kafka/auth"
	"github.com/foldlog/foldlog/internal/kafka/group"
)

const (
	// nodeID is the one broker's.
	nodeID = 1
	// noEpoch as a leader epoch tells clients to check none.
	noEpoch = -1

	acceptPause   = 50 * time.Millisecond
	shutdownGrace = 2 * time.Second
	warnInterval  = 10 * time.Second
)

// Server answers Kafka's clients from a store, which it does not own.
type Server struct {
	opts       Options
	advertised Endpoint
	logger     hclog.Logger
	clock      vfs.Clock
	limits     limits

	catalog *catalog
	groups  *group.Coordinator // nil unless the store is writable
	users   *auth.File         // nil if anyone may do anything
	conns   connections
	memory  budget

	inflater     inflater
	batchFilters slots[batchFilter]
	searches     slots[struct{}]
	listings     slots[struct{}]
	logins       slots[struct{}]

	warnMu sync.Mutex
	warned map[string]time.Time
}

// New returns a server for a store.
func New(store *manager.Manager, opts Options) (s *Server, err error) {
	if store.Kind() == manager.Replica {
		return nil, fmt.Errorf("%w: the tables in %s are topics of a Kafka cluster; point the clients at that", errors.ErrUnsupported, store.Dir())
	}
	s = &Server{
		opts: opts, logger: cmp.Or(opts.Logger, store.Options().Logger), clock: store.Options().Env.Clock, limits: defaultLimits,
		inflater: inflater{small: newSlots[[]byte](maxInflaters)}, batchFilters: newSlots[batchFilter](maxSifters),
		searches: newSlots[struct{}](maxSearches), listings: newSlots[struct{}](maxListings), logins: newSlots[struct{}](maxLogins),
		conns: connections{all: map[*conn]struct{}{}}, warned: map[string]time.Time{},
	}
	s.catalog = newCatalog(store, s.logger)
	if store.Options().ReadOnly {
		s.opts.ReadOnly = true
	} else {
		s.groups = group.New(store, s.logger)
	}
	s.advertised, err = ParseEndpoint(opts.Advertise)
	if err == nil && opts.UsersFile != "" {
		s.users, err = auth.Open(opts.UsersFile, s.clock)
	}
	return s, err
}

// coordinated has the stores whose groups a server is coordinating. Two would each take the other's
// members for strangers, and overwrite their commits.
var coordinated sync.Map

// Serve answers the clients of listener until ctx ends or the store closes, and then closes the listener.
// Requests under way get a moment to be answered. When it returns, none of its goroutines is left.
func (s *Server) Serve(ctx context.Context, listener net.Listener) (err error) {
	defer listener.Close()
	if err := s.opts.checkListener(listener.Addr()); err != nil {
		return err
	}
	if s.groups != nil {
		_, taken := coordinated.LoadOrStore(s.catalog.store, s)
		if taken {
			return fmt.Errorf("%w: the store in %s is being served already; use one listener", errs.ErrLocked, s.catalog.store.Dir())
		}
		defer coordinated.Delete(s.catalog.store)
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	var tickErr error
	running.Go(func() { s.sweep(ctx) })
	running.Go(func() {
		tickErr = s.contain(func() error { return s.tick(ctx) })
		cancel()
		_ = listener.Close() // This ends Accept.
	})
	err = s.accept(ctx, listener, &running)
	cancel()
	running.Wait()
	return cmp.Or(err, tickErr)
}

func (s *Server) accept(ctx context.Context, listener net.Listener, running *sync.WaitGroup) error {
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			if c := s.admit(socket); c != nil {
				running.Go(func() { c.serve(ctx) })
			}
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			s.warn("cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

// admit closes the socket and returns nil if there is no room for it.
func (s *Server) admit(socket net.Conn) *conn {
	c := newConn(s, socket)
	added, ousted := s.conns.add(c, s.guarded(), s.limits)
	if ousted != nil {
		ousted.close()
	}
	if !added {
		s.warn("refused a connection, as too many are open or have yet to authenticate", "client", socket.RemoteAddr())
		c.close()
		return nil
	}
	return c
}

// warn logs each message, which must be a constant, at most once in warnInterval: clients retry.
func (s *Server) warn(message string, args ...any) {
	s.warnMu.Lock()
	due := time.Since(s.warned[message]) >= warnInterval
	if due {
		s.warned[message] = time.Now()
	}
	s.warnMu.Unlock()
	if due {
		s.logger.Warn(message, args...)
	}
}

// errPanic is a bug in the server.
var errPanic = errors.New("internal error")

// contain keeps a bug that one request meets from ending the process.
func (s *Server) contain(work func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			s.logger.Error("a request met a bug; please report it", "panic", r, "stack", string(debug.Stack()))
			err = fmt.Errorf("%w: %v", errPanic, r)
		}
	}()
	return work()
}
