package table

import (
	"strings"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Layout is a table's log as an operator wants to see it.
type Layout struct {
	Dir        string
	Settings   settings.Settings // with defaults
	Start, End int64
	Segments   []SegmentLayout // the last is the active one

	// RetainedStart is where the log will start after the next check.
	RetainedStart int64
	Cleaner       cleaner.Assessment
	// ErasurePending says that the files may hold erased records.
	ErasurePending bool
	// HeldBack says what keeps retention or a deadline from being met, as far as the files show it.
	HeldBack error

	Cursors []CursorLayout
}

// SegmentLayout is one segment.
type SegmentLayout struct {
	segment.Summary
	Live  int64 // of its Records, those that are their key's value
	Dirty bool  // compaction has not been through all of it
}

// CursorLayout is a cursor's name and the text of its position.
type CursorLayout struct{ Name, Position string }

// Layout describes the table. It reads the whole key index.
func (t *Table) Layout() (Layout, error) {
	s, err := t.states.Pin()
	if err != nil {
		return Layout{}, err
	}
	defer s.Release()
	set, now := s.Set, t.now()
	l := Layout{
		Dir: set.Dir, Settings: set.Settings, Start: s.Start(), End: s.End, ErasurePending: s.ErasurePending(),
		Cleaner: cleaner.Assess(set.Meta, s.End, now), HeldBack: heldBack(s, now, t.checkInterval),
	}
	l.RetainedStart, err = s.RetainedStart(now)
	if err != nil {
		return Layout{}, err
	}
	live, err := s.LiveBySegment()
	if err != nil {
		return Layout{}, err
	}
	for i, sum := range set.Summaries() {
		l.Segments = append(l.Segments, SegmentLayout{sum, live[i], set.Meta.Cleaning.IsDirty(sum.End)})
	}
	err = s.Cursors(func(r batch.Record) {
		l.Cursors = append(l.Cursors, CursorLayout{strings.TrimPrefix(string(r.Key), batch.CursorPrefix), changes.CursorText(&r)})
	})
	return l, err
}
