package cursor

import (
	"context"
	"errors"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// Consumers returns the cursors that consumers keep in t, which is a table of m. Where a consumer's source
// is in m too, its Note.Lag is that of now, whether or not it is running.
func Consumers(m *manager.Manager, t *table.Table) ([]Cursor, error) {
	s, err := t.States().Pin()
	if err != nil {
		return nil, err
	}
	defer s.Release()
	var noted []stored
	err = s.Cursors(func(r batch.Record) {
		if raw := copyOf(&r); raw.note != "" {
			noted = append(noted, raw)
		}
	})
	if err != nil {
		return nil, err
	}
	var all []Cursor
	for _, raw := range noted {
		c, err := raw.parse()
		if err != nil {
			return nil, err
		}
		if c.Note.Source != "" {
			c.Note.Lag = c.lagIn(m)
			all = append(all, c)
		}
	}
	return all, nil
}

// lagIn falls back on the note if m lacks the source or cannot read it. That table reports its own trouble.
func (c *Cursor) lagIn(m *manager.Manager) int64 {
	keys, _ := m.Keys()
	i := slices.IndexFunc(keys, func(key manifest.Key) bool { return key.String() == c.Note.Source })
	if i < 0 {
		return c.Note.Lag
	}
	source, err := m.Existing(keys[i])
	if err != nil || source.States().Refresh() != nil || !c.At.BelongsTo(source.States().Last()) {
		return c.Note.Lag
	}
	first, end, err := Unread(source, c.At)
	if err != nil {
		return c.Note.Lag
	}
	return end - first
}

// Unread returns the offset of the first put or delete that t has from a position on, and the end of its
// log. The two are equal if there is none, since cursors and a cluster's commit markers do not count.
func Unread(t *table.Table, from changes.Position) (first, end int64, err error) {
	var probe changes.Subscribers // The table does not count it among its own.
	find := func(ev *changes.Event) bool {
		switch ev.Kind {
		case changes.Put, changes.Delete:
			first, end = ev.Record.Offset, t.States().Last().End
		case changes.CaughtUp:
			first, end = ev.Next.Offset(), ev.Next.Offset()
		default:
			return true
		}
		return false
	}
	_, err = probe.Subscribe(context.Background(), t.States(), changes.Options{From: from, IgnoreRemovedDeletes: true}, find)
	if errors.Is(err, errs.ErrGap) { // What has expired unread is no longer to be had.
		_, err = probe.Subscribe(context.Background(), t.States(), changes.Options{IgnoreRemovedDeletes: true}, find)
	}
	if errors.Is(err, changes.ErrStopped) {
		err = nil
	}
	return first, end, err
}
