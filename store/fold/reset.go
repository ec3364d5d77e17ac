package fold

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/cursor"
	"github.com/foldlog/foldlog/store"
)

// A reset takes several writes, so it goes in three steps:
//
//  1. The cursor moves to a mark, which no log reaches, with the prefix in its note. No runner can commit any more.
//  2. The keys are deleted, each batch on condition that the cursor is still at that mark.
//  3. The cursor is removed.
//
// Whoever finds a mark does steps 2 and 3, so a crash leaves no projection running on half its output.
// Marks differ, so a slow helper cannot delete what has been rebuilt since.

func resetMark(targetEnd int64) store.Position { return store.AtOffset(math.MaxInt64 - targetEnd) }

func isResetMark(p store.Position) bool { return p.Offset() > math.MaxInt64/2 }

// Reset deletes the keys of Target under prefix, which may be empty, and removes the cursor, so that the
// projection is built again from the oldest event. The prefix must cover all that Apply writes, and nothing
// that others do. Readers of Target see the keys go and come back.
//
// A Run that is under way starts over within a second. If Reset is interrupted, as by a crash, either
// nothing has changed, or the next Reset, Run or CatchUp finishes it.
//
// Reset never takes the only copy. It is store.ErrInvalid if retention or a trim has taken records from
// Source, or if Source is Target and prefix overlaps Prefix. A compacted Source gives only what it has kept.
func (p *Projection) Reset(ctx context.Context, prefix string) error {
	err := p.checkTables()
	if err == nil {
		err = p.reset(ctx, prefix)
	}
	if err == nil {
		p.status.recovered()
	}
	return p.explain(ctx, err)
}

func (p *Projection) reset(ctx context.Context, prefix string) error {
	for {
		if err := p.checkResettable(ctx, prefix); err != nil {
			return err
		}
		at, err := p.settledCursor(ctx)
		if err != nil {
			return err
		}
		target, err := extentOf(p.Target)
		if err != nil {
			return err
		}
		var w cursor.Write
		w.Begin(engineOf(p.Target), p.Name, changes.Position(at))
		w.Move(changes.Position(resetMark(target.end)), &cursor.Note{Clearing: []byte(prefix)})
		err = w.Commit(ctx)
		if err == nil {
			_, err = p.settledCursor(ctx)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (p *Projection) checkResettable(ctx context.Context, prefix string) error {
	if sameLog(p.Source, p.Target) && (strings.HasPrefix(prefix, p.Prefix) || strings.HasPrefix(p.Prefix, prefix)) {
		return fmt.Errorf("%w: Source is Target, and resetting prefix %q would delete events under Prefix %q; "+
			"give the prefix that Apply writes", store.ErrInvalid, prefix, p.Prefix)
	}
	if err := engineOf(p.Source).CatchUp(ctx); err != nil {
		return err
	}
	source, err := extentOf(p.Source)
	if err == nil && source.trimmedEnd > 0 {
		return fmt.Errorf("%w: Source has lost its events before offset %d, so a reset could not rebuild Target; "+
			"project into a new table", store.ErrInvalid, source.trimmedEnd)
	}
	return err
}

// settledCursor returns the cursor, having finished any reset that is under way.
func (p *Projection) settledCursor(ctx context.Context) (store.Position, error) {
	for {
		at, err := p.Target.Cursor(p.Name)
		if err != nil || !isResetMark(at) {
			return at, err
		}
		err = p.finishReset(ctx)
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return store.Position{}, fmt.Errorf("finishing a reset: %w", err)
		}
	}
}

// finishReset is ErrConflict if someone else has finished first.
func (p *Projection) finishReset(ctx context.Context) error {
	mark, err := cursor.Read(engineOf(p.Target), p.Name)
	if err != nil || !isResetMark(store.Position(mark.At)) {
		return err
	}
	prefix := string(mark.Note.Clearing)
	if err := p.checkResettable(ctx, prefix); err != nil {
		return err
	}
	var w cursor.Write
	w.Begin(engineOf(p.Target), p.Name, mark.At)
	size, limit := int64(0), min(commitBytes, batchLimit(p.Target)/2)
	flush := func() error {
		err := w.Commit(ctx)
		w.Begin(engineOf(p.Target), p.Name, mark.At)
		size = 0
		return err
	}
	for r, err := range p.Target.ScanWith(store.ScanOptions{Prefix: prefix, KeysOnly: true}) {
		need := int64(len(r.Key) + recordOverhead)
		if err == nil && size > 0 && size+need > limit {
			err = flush()
		}
		if err != nil {
			return err
		}
		w.Set(r.Key, nil)
		size += need
	}
	if err := flush(); err != nil {
		return err
	}
	w.Move(changes.Oldest(), nil)
	return w.Commit(ctx)
}
