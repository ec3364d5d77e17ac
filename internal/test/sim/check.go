package sim

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/store"
)

// ErrViolation is a wrong answer. Unlike an error from the store, no injected fault excuses it.
var ErrViolation = errors.New("broken promise")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrViolation, fmt.Sprintf(format, args...))
}

// A reader is a store.Table or a store.View.
type reader interface {
	Get(key string) (store.Record, error)
	Scan(prefix string) iter.Seq2[store.Record, error]
}

// A sighting is which of the states that the model allows a table was found in.
type sighting struct {
	writes int
	start  int64
}

// locate works out from a table's offsets which state it claims to be in.
func locate(stats store.Stats, t *tableModel) (sighting, error) {
	seen := sighting{start: stats.StartOffset}
	for _, w := range t.writes {
		if w.end <= stats.EndOffset {
			seen.writes++
		} else if w.first < stats.EndOffset {
			return seen, violation("the log ends at %d, inside the batch [%d, %d)", stats.EndOffset, w.first, w.end)
		}
	}
	switch {
	case seen.writes < t.acked:
		return seen, violation("the log ends at %d, but was acknowledged up to %d", stats.EndOffset, t.writes[t.acked-1].end)
	case seen.start < t.start:
		return seen, violation("the log start fell from %d to %d", t.start, seen.start)
	case seen.start > min(t.startLimit, stats.EndOffset):
		return seen, violation("the log starts at %d and ends at %d, but only records below %d may be gone",
			seen.start, stats.EndOffset, t.startLimit)
	}
	return seen, nil
}

// inspect checks that every way of reading a table shows one state that the model allows.
func (r *run) inspect(table *store.Table, t *tableModel) (seen sighting, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("table %s: %w", t.name, err)
		}
	}()
	// A follower catches up in a read, which can fail, while Stats has no way to say so.
	if _, err := table.Get(keys[0]); err != nil && !errors.Is(err, store.ErrNotFound) {
		return seen, err
	}
	stats := table.Stats()
	seen, err = locate(stats, t)
	if err != nil {
		return seen, err
	}
	log := t.log(seen.writes, seen.start)
	want := log.state()
	if err := checkState(table, want, pick(r.rng, prefixes...)); err != nil {
		return seen, err
	}
	if stats.Keys != int64(len(want)) {
		return seen, violation("Stats counts %d keys, want %d", stats.Keys, len(want))
	}
	if err := checkCursors(table, log); err != nil {
		return seen, err
	}
	if err := r.checkRecords("Subscribe", r.replay(table), log, func(*record) bool { return true }); err != nil {
		return seen, err
	}
	key, from := pick(r.rng, keys...), r.rng.Int64N(stats.EndOffset+1)*r.rng.Int64N(2)
	inHistory := func(rec *record) bool { return rec.Key == key && rec.Offset >= from }
	return seen, r.checkRecords("History of "+key, table.History(key, from), log, inHistory)
}

func checkState(from reader, want state, prefix string) error {
	for _, key := range keys {
		got, err := from.Get(key)
		rec, live := want[key]
		switch missing := errors.Is(err, store.ErrNotFound); {
		case err != nil && !missing:
			return err
		case missing && live:
			return violation("Get lost %s", describe(rec))
		case !missing && !live:
			return violation("Get gives %s, though the key is gone", describe(got))
		case live && !sameRecord(got, rec):
			return violation("Get gives %s, want %s", describe(got), describe(rec))
		}
	}
	var scanned []store.Record
	for rec, err := range from.Scan(prefix) {
		if err != nil {
			return err
		}
		scanned = append(scanned, rec)
	}
	return sameRecords(fmt.Sprintf("Scan(%q)", prefix), scanned, want.under(prefix))
}

func checkCursors(table *store.Table, log *logModel) error {
	for _, name := range cursorNames {
		got, err := table.Cursor(name)
		if err != nil {
			return err
		}
		if want := log.cursors[name]; got != want {
			return violation("cursor %s stands at %v, want %v", name, got, want)
		}
	}
	return nil
}

// replay yields all that a table's log has now.
func (r *run) replay(table *store.Table) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for ev, err := range table.Subscribe(r.ctx, "", store.Oldest()) {
			change := ev.Kind == store.KindPut || ev.Kind == store.KindDelete
			if ev.Kind == store.KindCaughtUp || (change || err != nil) && !yield(ev.Record, err) {
				return
			}
		}
	}
}

// checkRecords checks that got is the selected part of the log, less only what cleaning may take.
func (r *run) checkRecords(call string, got iter.Seq2[store.Record, error], log *logModel, selected func(*record) bool) error {
	var records []store.Record
	for rec, err := range got {
		if err != nil {
			return err
		}
		records = append(records, rec)
	}
	shown := map[string]bool{}
	for want := range log.visible() {
		switch {
		case !selected(want):
		case len(records) > 0 && sameRecord(records[0], want.Record):
			records, shown[want.Key] = records[1:], !want.Deleted
		case log.mustKeep(want, r.model.elapsed):
			return violation("%s lacks %s; next it gives %s", call, describe(want.Record), describeAll(records))
		case shown[want.Key] && log.last[want.Key] == want:
			return violation("%s has an old value but lacks %s", call, describe(want.Record))
		}
	}
	if len(records) > 0 {
		return violation("%s gives %s, which it should not have", call, describe(records[0]))
	}
	return nil
}

func sameRecord(got, want store.Record) bool {
	sameHeader := func(a, b store.Header) bool { return a.Key == b.Key && bytes.Equal(a.Value, b.Value) }
	ours := func(h store.Header) bool { return strings.HasPrefix(h.Key, "\x00foldlog/") }
	return got.Offset == want.Offset && got.Key == want.Key && got.Deleted == want.Deleted &&
		got.Time.Equal(want.Time) && bytes.Equal(got.Value, want.Value) &&
		slices.EqualFunc(slices.DeleteFunc(slices.Clone(got.Headers), ours), want.Headers, sameHeader)
}

func sameRecords(what string, got, want []store.Record) error {
	if !slices.EqualFunc(got, want, sameRecord) {
		return violation("%s gives %s, want %s", what, describeAll(got), describeAll(want))
	}
	return nil
}

func describe(r store.Record) string {
	if r.Deleted {
		return fmt.Sprintf("the delete of %s at %d", r.Key, r.Offset)
	}
	return fmt.Sprintf("%s=%.24q at %d", r.Key, r.Value, r.Offset)
}

func describeAll(records []store.Record) string {
	parts := make([]string, len(records))
	for i, r := range records {
		parts[i] = fmt.Sprintf("%s@%d", r.Key, r.Offset)
	}
	return "[" + strings.Join(parts, " ") + "]"
}
