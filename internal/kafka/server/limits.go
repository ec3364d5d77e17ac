package server

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// The limits that docs/serve.md states.
const (
	maxProduceBytes = 100 << 20
	maxRequestBytes = 1 << 20 // of any other request
	maxLoginBytes   = 4 << 10 // of one before authentication
	maxEntries      = 20_000  // in all the arrays of one request
	maxInflatedSize = batch.MaxPlainBytes
	maxFetchBytes   = 55 << 20
	maxFetchWait    = 30 * time.Second

	maxTopicPartitions = 1000
	maxStorePartitions = 10_000

	// These bound work whose memory is not known until it is done.
	maxInflaters = 4 // produced batches being decompressed
	maxSifters   = 8 // runs of a segment being checked for a fetch
	maxSearches  = 4 // lookups by time
	maxListings  = 2 // bulky responses being made

	// maxLogins bounds the cores that the checking of passwords can take.
	maxLogins = 1
)

// limits are those that tests lower.
type limits struct {
	connections int
	memory      int64         // of requests and responses, beyond each connection's own buffer
	idle        time.Duration // between requests
	transfer    time.Duration // to receive a request, or to send a response
	stall       time.Duration // the same, for one that holds memory which another needs

	strangers  int           // connections that have yet to get through TLS or SASL
	login      time.Duration // for one to get through
	loginGrace time.Duration // the same, while another needs its place
	loginPause time.Duration // before a failure is reported, to slow down the guessing of passwords
}

var defaultLimits = limits{
	connections: 1024, memory: 512 << 20, idle: 10 * time.Minute, transfer: 30 * time.Second, stall: 2 * time.Second,
	strangers: 256, login: 10 * time.Second, loginGrace: time.Second, loginPause: 100 * time.Millisecond,
}

// memoryPoll is how often a connection that lacks memory asks again.
const memoryPoll = 10 * time.Millisecond

// budget counts the memory that connections hold.
type budget struct{ used atomic.Int64 }

// take adds n bytes to what the connection holds until its response is sent, if they are free.
// Whatever its size, one request or batch can be had.
func (c *conn) take(n int64) bool {
	n = min(n, c.limits.memory/2)
	if c.memory.used.Add(n) > c.limits.memory {
		c.memory.used.Add(-n)
		return false
	}
	c.held.Add(n)
	return true
}

// overdraw counts memory that is already in use, so that makeRoom can find its holder.
func (c *conn) overdraw(n int64) {
	c.memory.used.Add(n)
	c.held.Add(n)
}

// keep gives back all but n bytes.
func (c *conn) keep(n int64) {
	if extra := c.held.Load() - n; extra > 0 {
		c.held.Add(-extra)
		c.memory.used.Add(-extra)
	}
}

// reserve is take that waits. The connection must hold nothing, or two could wait for each other.
func (c *conn) reserve(ctx context.Context, n int64, deadline time.Time) error {
	for !c.take(n) {
		if time.Now().After(deadline) {
			return fmt.Errorf("%w: no memory came free for it in %v", errBadRequest, c.limits.transfer)
		}
		if err := c.makeRoom(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitBalance waits while the memory is overdrawn. Only a response that is being sent overdraws it,
// so that ends with the sending, or when makeRoom closes its connection.
func (s *Server) awaitBalance(ctx context.Context) error {
	for s.memory.used.Load() > s.limits.memory {
		if err := s.makeRoom(ctx); err != nil {
			return err
		}
	}
	return nil
}

// makeRoom closes the connections that hold memory while they wait for their client, and pauses.
func (s *Server) makeRoom(ctx context.Context) error {
	for _, c := range s.conns.stalled(s.limits.stall) {
		s.warn("closed a stalled connection, as others need its memory", "client", c.socket.RemoteAddr())
		c.abort()
	}
	select {
	case <-time.After(memoryPoll):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// atClientsPace runs a wait whose length the client decides, during which makeRoom may end the
// connection if it holds memory.
func (c *conn) atClientsPace(wait func() error) error {
	if c.held.Load() > 0 {
		now := time.Now()
		c.waitingSince.Store(&now)
		defer c.waitingSince.Store(nil)
	}
	return wait()
}

// slots lends out a fixed number of scratch spaces. No one waits for a client while holding one.
type slots[T any] chan *T

func newSlots[T any](n int) slots[T] {
	s := make(slots[T], n)
	for range n {
		s <- new(T)
	}
	return s
}

func (s slots[T]) with(work func(*T) error) error {
	scratch := <-s
	defer func() { s <- scratch }()
	return work(scratch)
}
