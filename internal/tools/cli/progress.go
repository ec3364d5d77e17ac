package cli

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rivo/uniseg"
	"github.com/schollz/progressbar/v3"
)

// unknownTotal makes a progress bar a spinner.
const unknownTotal = -1

// A progress is a bar on standard error. It is drawn only on a terminal, and only once the work has
// lasted long enough to wonder about. Its methods are safe for concurrent use.
type progress struct {
	done atomic.Int64
	stop func() // erases the bar; call it before printing anything else. A second call does nothing.
}

func (c *console) startProgress(label string, total int64) *progress {
	p := &progress{stop: func() {}}
	if !c.errTerminal || total == 0 {
		return p
	}
	quit := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() { c.drawProgress(p, label, total, quit) })
	p.stop = sync.OnceFunc(func() {
		close(quit)
		drawing.Wait()
	})
	return p
}

func (p *progress) set(done int64) { p.done.Store(done) }

func (c *console) drawProgress(p *progress, label string, total int64, quit <-chan struct{}) {
	const patience, interval = 300 * time.Millisecond, 100 * time.Millisecond
	select {
	case <-quit:
		return
	case <-time.After(patience):
	}
	bar := progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(c.stderr), progressbar.OptionSetDescription(escape(label)),
		progressbar.OptionSetWidth(30), progressbar.OptionSetPredictTime(false),
		progressbar.OptionSetSpinnerChangeInterval(0))
	// A bar that cannot be drawn is no reason to stop the work, so its errors are dropped. On Windows the bar's
	// own Clear only moves the cursor, so the line is blanked here.
	widest := 0
	defer func() { _, _ = fmt.Fprintf(c.stderr, "\r%*s\r", widest, "") }()
	for ticks := time.Tick(interval); ; {
		if total == unknownTotal {
			_ = bar.Add(1)
		} else {
			_ = bar.Set64(min(p.done.Load(), total-1)) // a full bar would stop redrawing
		}
		widest = max(widest, uniseg.StringWidth(bar.String()))
		select {
		case <-quit:
			return
		case <-ticks:
		}
	}
}
