// Package logqueue keeps a user's logger out from under the store's locks.
package logqueue

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/notify"
)

const (
	// maxLines bounds what waits for a logger that is stuck. Further lines are counted, and dropped.
	maxLines = 1024
	// patience is how long a call waits for its own lines. The logger may be what made the call.
	patience = time.Second
)

// Queue hands lines to loggers, in order, from a goroutine that runs only while there are some. So a
// logger may block, or use the very store that is logging. The zero value is ready.
type Queue struct {
	added, done atomic.Int64
	progress    notify.Signal

	mu      sync.Mutex
	waiting []line
	running bool
}

type line struct {
	to      hclog.Logger
	level   hclog.Level
	message string
	args    []any
	dropped int // So many lines after this one found no room.
}

// Wrap returns a logger whose lines reach to through the queue. With nil it is silent.
func (q *Queue) Wrap(to hclog.Logger) hclog.Logger {
	if to == nil {
		return hclog.NewNullLogger()
	}
	return logger{to, q}
}

// Direct is the inverse of Wrap, for a caller that holds none of the store's locks.
func Direct(l hclog.Logger) hclog.Logger {
	if wrapped, ok := l.(logger); ok {
		return wrapped.Logger
	}
	return l
}

// Count returns the number of lines so far, for AwaitSince.
func (q *Queue) Count() int64 { return q.added.Load() }

// AwaitSince returns once the lines that came after a Count have been logged, or its patience has ended.
// The caller must hold no lock.
func (q *Queue) AwaitSince(count int64) {
	target := q.added.Load()
	if target == count || q.done.Load() >= target {
		return
	}
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	for {
		progress := q.progress.Next()
		if q.done.Load() >= target {
			return
		}
		select {
		case <-progress:
		case <-timeout.C:
			return
		}
	}
}

func (q *Queue) add(l line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == maxLines {
		q.waiting[maxLines-1].dropped++
		return
	}
	q.waiting = append(q.waiting, l)
	q.added.Add(1)
	if !q.running {
		q.running = true
		go q.deliver()
	}
}

func (q *Queue) deliver() {
	for lines := q.take(); len(lines) > 0; lines = q.take() {
		for _, l := range lines {
			l.log()
			q.done.Add(1)
			q.progress.Wake()
		}
	}
}

func (q *Queue) take() (lines []line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, q.waiting = q.waiting, nil
	q.running = len(lines) > 0
	return lines
}

// log uses the method of the line's level, since a user's logger may wrap only those.
func (l *line) log() {
	switch l.level {
	case hclog.Debug:
		l.to.Debug(l.message, l.args...)
	case hclog.Info:
		l.to.Info(l.message, l.args...)
	case hclog.Warn:
		l.to.Warn(l.message, l.args...)
	default:
		l.to.Error(l.message, l.args...)
	}
	if l.dropped > 0 {
		l.to.Warn("the logger was too slow, and lines were dropped", "lines", l.dropped)
	}
}

// logger queues the four levels that the store uses.
type logger struct {
	hclog.Logger
	queue *Queue
}

func (l logger) Debug(message string, args ...any) {
	l.queue.add(line{l.Logger, hclog.Debug, message, args, 0})
}
func (l logger) Info(message string, args ...any) {
	l.queue.add(line{l.Logger, hclog.Info, message, args, 0})
}
func (l logger) Warn(message string, args ...any) {
	l.queue.add(line{l.Logger, hclog.Warn, message, args, 0})
}
func (l logger) Error(message string, args ...any) {
	l.queue.add(line{l.Logger, hclog.Error, message, args, 0})
}
func (l logger) With(args ...any) hclog.Logger { return logger{l.Logger.With(args...), l.queue} }
