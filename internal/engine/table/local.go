package table

import (
	"context"
	"errors"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// local is the role of a table that has its own log, and decides its own offsets and retention.
type local struct{ *writer }

// Open opens the table in dir for writing.
func Open(dir string, opts Options) (*Table, error) {
	w, err := openWriter(dir, opts, false)
	if err != nil {
		return nil, err
	}
	w.queue = commit.NewQueue(w.states, &w.producers, &localSink{writer: w})
	w.compaction.drain, w.reaper = w.queue.Drain, newReaper(w, func() bool { return true })
	return newTable(opts, w.states, w.meters, local{w}), nil
}

func (l local) mayWrite() bool                { return true }
func (l local) claim(context.Context) error   { return nil }
func (l local) catchUp(context.Context) error { return nil }
func (l local) status() Status                { return Status{Err: l.err(nil)} }
func (l local) interrupt()                    {}

func (l local) step(ctx context.Context, job Job) (time.Duration, error) {
	var expireErr error
	if job == JobRetain {
		expireErr = errors.Join(l.measureCursors(), l.expire())
	}
	again, err := l.writer.step(ctx, job)
	return again, errors.Join(expireErr, err)
}

func (l local) configure(s settings.Settings) error {
	return l.queue.Exclusive(func() error { return l.storeSettings(s) })
}

func (l local) compact(ctx context.Context) error {
	// On a full disk, retention is what makes room for the rest.
	if err := l.expire(); err != nil {
		return err
	}
	if err := l.reaper.finish(ctx); err != nil && !errors.Is(err, errs.ErrNoSpace) {
		return err
	}
	if err := l.opts.Reserve.LendSpare(l.log.Roll); err != nil {
		return err
	}
	if err := l.expire(); err != nil {
		return err
	}
	return l.compaction.cleanAll(ctx)
}
