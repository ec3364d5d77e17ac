package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/manager"
)

const (
	// maxSessions bounds the commands that are served at once. Further ones wait for their greeting.
	maxSessions = 64
	// acceptPause follows a failure to accept, as when the process is out of descriptors.
	acceptPause = 100 * time.Millisecond
)

// Server serves one store's socket.
type Server struct {
	store  *manager.Manager
	socket *socket
}

// Listen makes the socket of a store that this process writes. The caller must call Serve.
func Listen(ctx context.Context, m *manager.Manager) (*Server, error) {
	switch m.Kind() {
	case manager.Local:
	case manager.Replica:
		return nil, fmt.Errorf("%w: the store in %s is a replica of a Kafka cluster, and has no admin socket; run commands with --brokers",
			errs.ErrInvalid, m.Dir())
	default:
		return nil, fmt.Errorf("%w: the store in %s was opened with ReadOnly; serve the admin socket in the process that writes",
			errs.ErrReadOnly, m.Dir())
	}
	if _, err := m.Entries(); err != nil {
		return nil, err // The store is closed, and its directory may be another process's by now.
	}
	s, err := listen(ctx, m.Dir())
	if err != nil {
		return nil, fmt.Errorf("making the admin socket: %w", err)
	}
	return &Server{store: m, socket: s}, nil
}

// Serve answers until ctx ends or the store closes. It then removes the socket, and returns once every
// command has been let go.
func (s *Server) Serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		select {
		case <-ctx.Done():
		case <-s.store.Closing():
		}
		cancel()
		s.socket.shut()
	})
	for slots := make(chan struct{}, maxSessions); ; {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		conn, err := s.accept(ctx)
		if err != nil {
			return
		}
		running.Go(func() {
			serveSession(ctx, s.store, conn)
			<-slots
		})
	}
}

// accept fails only once the server is stopping.
func (s *Server) accept(ctx context.Context) (net.Conn, error) {
	for warned := false; ; warned = true {
		conn, err := s.socket.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		if !warned {
			s.store.Options().Logger.Warn("the admin socket cannot take a command, and will try again", "error", err)
		}
		select {
		case <-time.After(acceptPause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
