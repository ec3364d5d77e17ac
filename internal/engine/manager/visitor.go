package manager

import (
	"errors"
	"math"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// visitor does the upkeep of the tables that no caller has opened, and keeps them closed in between.
//
// A visit opens a table, applies its retention, and notes when time alone will next give it work. Nothing else
// can, since it is not written. A table that needs cleaning stays open for the cleaner, until a later visit
// finds that done. Only the store's check uses a visitor, and one runs at a time.
type visitor struct {
	rests map[manifest.Entry]rest
}

// A rest is the time in which a table needs no visit, in milliseconds. A clock that is set back ends it too.
type rest struct{ from, until int64 }

func (v *visitor) visitDue(m *Manager, entries []manifest.Entry) {
	rests := make(map[manifest.Entry]rest, len(v.rests))
	for _, entry := range entries {
		r, now := v.rests[entry], m.opts.Env.Clock.Now().UnixMilli()
		if m.tables.given(entry.Key) {
			continue
		}
		if now < r.from || now >= r.until {
			r = visit(m, entry, now)
		}
		rests[entry] = r
	}
	v.rests = rests
}

func visit(m *Manager, entry manifest.Entry, now int64) rest {
	if m.tables.claim(entry.Name) != nil {
		return rest{}
	}
	defer m.tables.release(entry.Name)
	if listed, _, _ := m.backend.find(entry.Key); listed != entry || m.tables.given(entry.Key) {
		return rest{}
	}
	t := m.tables.get(entry.Key)
	if t == nil {
		var err error
		m.tables.setVisited(entry.Key, true) // This comes first, so that the table never looks given.
		t, err = m.open(entry)
		if err != nil {
			m.tables.remove(entry.Key)
			m.opts.Logger.Error("a table cannot be opened, so it is neither retained nor cleaned", "table", entry.String(), "error", err)
		}
		if errors.Is(err, errs.ErrCorrupt) {
			return rest{math.MinInt64, math.MaxInt64} // Finding the damage again could cost a whole replay.
		} else if err != nil {
			return rest{}
		}
	}
	until, idle := t.Visit()
	if !idle {
		for job := range table.JobCount {
			m.jobs.wakeFor(job, entry.Key)
		}
		return rest{}
	}
	if err := m.tables.remove(entry.Key).Close(); err != nil {
		m.opts.Logger.Warn("an idle table did not close cleanly", "table", entry.String(), "error", err)
		return rest{}
	}
	return rest{now, until}
}
