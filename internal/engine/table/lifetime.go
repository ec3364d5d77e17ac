package table

import (
	"context"
	"errors"
	"sync"

	"github.com/foldlog/foldlog/internal/engine/state"
)

// lifetime lets Close wait for the work that is under way on a table, and keeps more from starting.
type lifetime struct {
	states *state.Machine

	mu    sync.RWMutex // Work holds it shared.
	ended bool
}

// run runs work, unless closing has begun. Its context ends with ctx, or when closing begins.
func (l *lifetime) run(ctx context.Context, work func(context.Context) error) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if err := errors.Join(l.states.Closed(), ctx.Err()); err != nil {
		return err
	}
	inner := l.states.Life()
	if ctx.Done() != nil {
		var cancel context.CancelFunc
		inner, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(l.states.Life(), cancel)()
	}
	err := work(inner)
	if errors.Is(err, context.Canceled) && !errors.Is(ctx.Err(), context.Canceled) {
		return l.states.Closed()
	}
	return err
}

// end waits for the work that is under way, and runs closeFiles unless an earlier call has.
func (l *lifetime) end(closeFiles func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return nil
	}
	l.ended = true
	return closeFiles()
}
