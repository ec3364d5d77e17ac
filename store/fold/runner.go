package fold

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/cursor"
	"github.com/foldlog/foldlog/store"
)

const (
	// A commit takes a window of events, which doubles with each full commit. Starting small lets a
	// process that keeps dying make progress.
	firstWindow = 256
	maxWindow   = 1 << 18

	// A commit is also due at these sizes, and at this age when Apply is slow.
	commitBytes  = 1 << 20
	maxReadBytes = 16 << 20
	commitAge    = time.Second
	clockStride  = 64 // events between looks at the clock

	// skipDelay spaces out the writes that only move the cursor past other keys' records.
	skipDelay = time.Second

	// resetPoll is how often an idle runner looks whether its cursor has been reset, perhaps by another process.
	resetPoll = time.Second
)

// errRewound says that uncommitted events were dropped, and reading starts again at the cursor.
var errRewound = errors.New("rewound to the cursor")

// A runner is one call of Run or CatchUp. It starts no goroutine.
//
// Invariant: tx holds the effects of exactly the events in [cursor, next), and reaches Target only in
// a batch that moves the stored cursor from cursor to next. So of two runners that have applied the
// same event, one commits it.
//
// A commit ends where a batch of Source ends. Only Target can tell whether writes fit it, since it may
// compress them. So the runner ends a commit inside a batch only once that batch has been refused alone.
type runner struct {
	p            *Projection
	tx           Tx
	write        cursor.Write
	cursor, next store.Position

	applied    int    // events in tx
	lastKey    string // of the last of them
	lastOffset int64
	whole      int       // how many of those make up whole batches of Source
	earlier    int       // how many came in batches before that of the last one
	passed     bool      // [cursor, next) holds a put or delete, under Prefix or not
	began      time.Time // when tx was last emptied
	overdue    bool
	batchLimit int64 // the bytes that Target takes in one write

	window    int
	splitting bool // Target cannot take the batch of Source at the cursor in one write
	limit     int  // while splitting, the most events to try next
}

func (p *Projection) newRunner(ctx context.Context) (*runner, error) {
	if err := p.checkTables(); err != nil {
		return nil, err
	}
	if p.Apply == nil {
		return nil, fmt.Errorf("%w: Apply is nil; set it", store.ErrInvalid)
	}
	r := &runner{p: p, window: firstWindow}
	at, err := p.settledCursor(ctx)
	r.startAt(at)
	return r, err
}

func (r *runner) startAt(at store.Position) {
	r.tx.reset(r.p.Target, r.p.Target.Config().KeepHistory)
	r.batchLimit = batchLimit(r.p.Target)
	r.cursor, r.next = at, at
	r.applied, r.whole, r.earlier, r.passed = 0, 0, 0, false
	r.began, r.overdue = now(r.p.Target), false
}

func (r *runner) age() time.Duration {
	return now(r.p.Target).Sub(r.began)
}

func (r *runner) catchUp(ctx context.Context) error {
	source, err := extentOf(r.p.Source)
	if err != nil {
		return err
	}
	for {
		err := r.read(ctx, source.end)
		if err == nil && r.unsaved() {
			err = r.commit(ctx)
		}
		if !errors.Is(err, errRewound) {
			return err
		}
	}
}

func (r *runner) follow(ctx context.Context) error {
	for {
		err := r.read(ctx, math.MaxInt64)
		if err == nil && r.unsaved() && (r.applied > 0 || r.age() >= skipDelay) {
			err = r.commit(ctx)
		}
		if err == nil {
			err = r.idle(ctx)
		}
		if err != nil && !errors.Is(err, errRewound) {
			return err
		}
	}
}

// unsaved reports whether the cursor should move. Where Source is Target each move appends a record,
// and moving past nothing but those would never end.
func (r *runner) unsaved() bool {
	if r.p.Source == r.p.Target {
		return r.passed
	}
	return r.next.Offset() > r.cursor.Offset()
}

// read applies events up to offset end, or until there are no more. It may leave some uncommitted.
func (r *runner) read(ctx context.Context, end int64) error {
	// Prefix is matched here and not by Subscribe, so that other keys' records can be told from cursors.
	for ev, err := range r.p.Source.Subscribe(ctx, "", r.next) {
		if err != nil {
			return sourceError(err)
		}
		if !isChange(&ev) {
			r.next = ev.Next
			if ev.Kind == store.KindCaughtUp {
				r.splitting = false // An erasure may have taken the end of the batch.
				break
			}
			continue
		}
		if ev.Offset >= end {
			break
		}
		if err := r.step(ctx, &ev); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) step(ctx context.Context, ev *store.Event) error {
	if strings.HasPrefix(ev.Key, r.p.Prefix) {
		if err := r.apply(ev); err != nil {
			if r.tx.readErr != nil && !errors.Is(r.tx.readErr, store.ErrInvalid) {
				// The fault is Target's and not the event's, so it is no reason to commit half a batch.
				return errApplying(ev, err)
			}
			r.tx.undo()
			return r.stopBefore(ctx, ev, err)
		}
		r.tx.settle()
		r.applied++
		r.lastKey, r.lastOffset = ev.Key, ev.Offset
		r.earlier = r.whole
		if r.applied%clockStride == 0 {
			r.overdue = r.age() >= commitAge
		}
	}
	r.next, r.passed = ev.Next, true
	if !ev.More {
		return r.endBatch(ctx)
	}
	if r.splitting && (r.applied >= r.limit || r.tx.writeBytes > r.batchLimit) {
		return r.commit(ctx)
	}
	// Memory must not grow with a batch that is past all hope of fitting.
	if !r.splitting && r.tx.leastWriteBytes() > max(r.batchLimit, maxPlainBytes) {
		return r.retryWithFewer(ctx)
	}
	return nil
}

// endBatch commits, if that is due, after the last event of a batch of Source.
func (r *runner) endBatch(ctx context.Context) error {
	r.whole = r.applied
	if !r.splitting && !r.shouldCommit() {
		return nil
	}
	if err := r.commit(ctx); err != nil {
		return err
	}
	r.splitting = false
	return nil
}

func (r *runner) shouldCommit() bool {
	return r.applied >= r.window || r.overdue ||
		r.tx.writeBytes >= min(commitBytes, r.batchLimit/2) || r.tx.readBytes >= maxReadBytes
}

func (r *runner) apply(ev *store.Event) (err error) {
	defer panicAsError(&err)
	if err := r.p.Apply(&r.tx, *ev); err != nil {
		return err
	}
	if r.p.Source == r.p.Target {
		for _, w := range r.tx.unsettled() {
			if strings.HasPrefix(w.entry.key, r.p.Prefix) {
				return fmt.Errorf("%w: key %q is under Prefix and Source is Target, so the projection would "+
					"read its own output; write outside Prefix, or to another table", store.ErrInvalid, w.entry.key)
			}
		}
	}
	return r.tx.readErr
}

// stopBefore commits the events before ev, for which Apply has failed. That also proves the failure
// real: had another runner changed what Apply read, the commit would conflict and ev be tried again.
func (r *runner) stopBefore(ctx context.Context, ev *store.Event, cause error) error {
	err := r.commit(ctx)
	if errors.Is(err, errRewound) {
		return err
	}
	return errors.Join(errApplying(ev, cause), err)
}

func errApplying(ev *store.Event, cause error) error {
	return fmt.Errorf("applying key %q at offset %d: %w", ev.Key, ev.Offset, cause)
}

// commit writes tx and the cursor. If other events or another try might succeed, it is errRewound.
func (r *runner) commit(ctx context.Context) error {
	if err := r.p.Source.Sync(); err != nil {
		return err
	}
	r.write.Begin(engineOf(r.p.Target), r.p.Name, changes.Position(r.cursor))
	if r.next != r.cursor { // Otherwise the first event failed, and there are only reads to confirm.
		r.write.Move(changes.Position(r.next), nil)
	}
	r.tx.stage(&r.write)
	err := r.write.Commit(ctx)
	refused := errors.Is(err, store.ErrTooLarge) || errors.Is(err, store.ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
	switch {
	case err == nil:
		if r.applied >= r.window {
			r.window = min(2*r.window, maxWindow)
		}
		r.limit = min(2*r.limit, maxWindow)
		r.startAt(r.next)
		r.p.status.moved()
		return nil
	case errors.Is(err, store.ErrConflict):
		r.window = max(r.applied/2, 1) // or a quicker writer could win every time
		return r.rewind(ctx)
	case refused && r.applied > 1:
		return r.retryWithFewer(ctx)
	case r.applied > 0:
		return fmt.Errorf("committing the events before offset %d, the last of which is key %q at offset %d: %w",
			r.next.Offset(), r.lastKey, r.lastOffset, err)
	default:
		return fmt.Errorf("committing the events before offset %d: %w", r.next.Offset(), err)
	}
}

// retryWithFewer rewinds after more events than Target takes. Fewer events either fit, or close in on
// the one that Target will never take. Whole batches of Source are given up first.
func (r *runner) retryWithFewer(ctx context.Context) error {
	half := max(r.applied/2, 1)
	if r.earlier > 0 {
		r.window = min(r.earlier, half)
	} else {
		r.splitting, r.limit = true, half
	}
	return r.rewind(ctx)
}

func (r *runner) rewind(ctx context.Context) error {
	at, err := r.p.settledCursor(ctx)
	if err != nil {
		return err
	}
	if at != r.cursor {
		r.splitting = false // A rival has moved on, perhaps to another batch.
	}
	r.startAt(at)
	return errRewound
}

// idle returns when Source has grown, when it is time to save the cursor, or soon after a Reset.
func (r *runner) idle(ctx context.Context) error {
	pause := resetPoll
	if r.unsaved() {
		pause = min(skipDelay-r.age(), pause)
	}
	wait, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	for ev, err := range r.p.Source.SubscribeWith(wait, store.SubscribeOptions{From: r.next, Borrow: true}) {
		if err != nil && wait.Err() == nil {
			return sourceError(err)
		}
		if isChange(&ev) || ev.Next.Offset() > r.next.Offset() {
			break
		}
	}
	if wait.Err() != nil && ctx.Err() == nil && r.p.movedFrom(r.cursor) {
		return r.rewind(ctx)
	}
	return ctx.Err()
}
