// Package refs counts the holders of something that must be freed exactly once.
package refs

import "sync/atomic"

// Count is a reference count whose zero value has one holder, the creator.
type Count struct{ others atomic.Int64 }

// Acquire adds a holder. The caller must be one already.
func (c *Count) Acquire() { c.others.Add(1) }

// TryAcquire adds a holder, unless the last one has left.
func (c *Count) TryAcquire() bool {
	for {
		n := c.others.Load()
		if n < 0 {
			return false
		}
		if c.others.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Release removes a holder, and reports whether it was the last.
func (c *Count) Release() bool { return c.others.Add(-1) == -1 }

// Held reports whether there is a holder left.
func (c *Count) Held() bool { return c.others.Load() >= 0 }
