// Package server is one node that speaks Kafka's protocol, with a store's tables as its topics.
//
// Each connection has one goroutine, which answers its requests in order. Connections meet only in
// the tables' commit queues, and in the limits that limits.go lists.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/engine/manager"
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
	logger  hclog.Logger
	limits  limits
	catalog *catalog
	memory  budget

	inflater     inflater
	batchFilters slots[batchFilter]
	searches     slots[struct{}]

	mu      sync.Mutex // guards the rest; never held across I/O
	conns   map[*conn]struct{}
	warned  map[string]time.Time
	evicted time.Time
}

// New returns a server for a store, which must stay open until Serve has returned.
func New(store *manager.Manager, logger hclog.Logger) *Server {
	return &Server{
		logger: logger, limits: defaultLimits, catalog: newCatalog(store, logger),
		inflater: inflater{small: newSlots[[]byte](maxInflaters)}, batchFilters: newSlots[batchFilter](maxSifters), searches: newSlots[struct{}](maxSearches),
		conns: map[*conn]struct{}{}, warned: map[string]time.Time{},
	}
}

// Serve answers the clients of listener until ctx ends, and then closes it. Requests under way get
// a moment to be answered. When it returns, none of its goroutines is left.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close() // Accept reports it.
	})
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
	var c *conn
	s.mu.Lock()
	if len(s.conns) < s.limits.connections {
		c = newConn(s, socket)
		s.conns[c] = struct{}{}
	}
	s.mu.Unlock()
	if c == nil {
		s.warn("refused a connection, as too many are open", "client", socket.RemoteAddr(), "limit", s.limits.connections)
		_ = socket.Close()
	}
	return c
}

func (s *Server) dismiss(c *conn) {
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	_ = c.socket.Close()
}

// warn logs each message, which must be a constant, at most once in warnInterval: clients retry.
func (s *Server) warn(message string, args ...any) {
	s.mu.Lock()
	due := time.Since(s.warned[message]) >= warnInterval
	if due {
		s.warned[message] = time.Now()
	}
	s.mu.Unlock()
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
