package cleaner

import (
	"context"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// A throttle holds all the rounds that share it to one rate. A nil one is no limit.
type throttle struct {
	clock vfs.Clock
	rate  float64

	mu   sync.Mutex
	last time.Time
	debt time.Duration // how far the bytes so far run ahead of last
}

// newThrottle returns a limit in bytes a second, or nil for zero.
func newThrottle(clock vfs.Clock, rate int64) *throttle {
	if rate == 0 {
		return nil
	}
	return &throttle{clock: clock, rate: float64(rate)}
}

// spend accounts for bytes read or written, and waits until the rate allows them.
func (t *throttle) spend(ctx context.Context, bytes int) error {
	const leastSleep = 5 * time.Millisecond
	if t == nil {
		return ctx.Err()
	}
	t.mu.Lock()
	now := t.clock.Now()
	t.debt -= min(max(now.Sub(t.last), 0), t.debt)
	t.debt += time.Duration(float64(bytes) / t.rate * float64(time.Second))
	t.last = now
	debt := t.debt
	t.mu.Unlock()
	if debt < leastSleep {
		return ctx.Err()
	}
	return t.clock.Sleep(ctx, debt)
}
