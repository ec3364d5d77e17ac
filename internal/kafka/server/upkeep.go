package server

import (
	"context"
	"time"
)

const (
	// tickInterval is by how much a group's timeouts may overrun.
	tickInterval = 200 * time.Millisecond
	// sweepInterval is how long it may take to free what belonged to a table that the program has dropped.
	sweepInterval = 5 * time.Minute
)

// tick keeps the groups' time until ctx ends, or returns ErrClosed if the store closes first.
func (s *Server) tick(ctx context.Context) error {
	for s.clock.Sleep(ctx, tickInterval) == nil {
		if err := s.catalog.store.Closed(); err != nil {
			return err
		}
		if s.groups != nil {
			s.groups.Tick()
		}
	}
	return nil
}

// sweep frees what belonged to dropped tables and to unused groups, until ctx ends.
func (s *Server) sweep(ctx context.Context) {
	for ctx.Err() == nil {
		s.catalog.forgetClosed()
		if s.groups != nil {
			if err := s.contain(s.groups.Sweep); err != nil {
				s.warn("cannot sweep the consumer groups", "error", err)
			}
		}
		_ = s.clock.Sleep(ctx, sweepInterval) // The loop's test meets its error.
	}
}
