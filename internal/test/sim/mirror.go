package sim

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"strings"

	"github.com/foldlog/foldlog/store"
)

// A mirror is an application that keeps a copy of part of a table by subscribing. It outlives the
// store's process, and resumes from the position that it reached.
type mirror struct {
	table, prefix string
	position      store.Position
	next          int64 // no event may be below this offset
	copy          state
	rewinds       int   // tableModel.rewinds when it last started afresh
	began         int64 // where the log ended when it first read; it has seen nothing that earlier erasures cover
}

func (m *mirror) clone() *mirror {
	twin := *m
	twin.copy = maps.Clone(m.copy)
	return &twin
}

// A subscription is a mirror's loop, paused between steps while the table changes under it.
type subscription struct {
	pull     func() (store.Event, error, bool)
	stop     func()
	start    int64 // the log start when it began
	caughtUp bool
	extents  []extent // that the log has had since
}

type extent struct{ start, end int64 }

func (r *run) noteExtent(t *tableModel) {
	for m, sub := range r.subscriptions {
		if m.table == t.name {
			sub.extents = append(sub.extents, extent{t.start, t.end()})
		}
	}
}

func (r *run) subscribe(table *store.Table, t *tableModel, m *mirror) *subscription {
	if r.subscriptions[m] == nil {
		pull, stop := iter.Pull2(table.Subscribe(r.ctx, m.prefix, m.position))
		r.subscriptions[m] = &subscription{pull: pull, stop: stop, start: t.start}
	}
	return r.subscriptions[m]
}

func (r *run) unsubscribe(m *mirror) {
	if sub := r.subscriptions[m]; sub != nil {
		sub.stop()
		delete(r.subscriptions, m)
	}
}

// follow lets one mirror of the table take some events, and perhaps leaves it subscribed.
func follow(r *run, table *store.Table, t *tableModel) error {
	m := r.anyMirror(t)
	err := r.feed(table, t, m, 1+r.rng.IntN(pick(r.rng, 4, 40)))
	if err != nil || r.oneIn(2) {
		r.unsubscribe(m)
	}
	return err
}

// followAnew starts one mirror of the table afresh, and leaves it a few events in.
func followAnew(r *run, table *store.Table, t *tableModel) error {
	m := r.anyMirror(t)
	r.unsubscribe(m)
	defer r.unsubscribe(m)
	m.restart(t, pick(r.rng, store.Oldest(), store.Oldest(), store.Current()))
	return r.feed(table, t, m, 1+r.rng.IntN(4))
}

// followToEnd lets every mirror of the table catch up.
func followToEnd(r *run, table *store.Table, t *tableModel) error {
	for _, m := range r.model.mirrors {
		if m.table != t.name {
			continue
		}
		err := r.feed(table, t, m, math.MaxInt)
		r.unsubscribe(m)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) anyMirror(t *tableModel) *mirror {
	prefix := pick(r.rng, prefixes...)
	for _, m := range r.model.mirrors {
		if m.table == t.name && m.prefix == prefix {
			return m
		}
	}
	m := &mirror{table: t.name, prefix: prefix}
	m.restart(t, pick(r.rng, store.Oldest(), store.Current()))
	r.model.mirrors = append(r.model.mirrors, m)
	return m
}

func (m *mirror) restart(t *tableModel, from store.Position) {
	m.position, m.next, m.copy, m.rewinds, m.began = from, 0, state{}, t.rewinds, t.end()
}

// feed gives m up to limit events, but never waits for one that need not come.
func (r *run) feed(table *store.Table, t *tableModel, m *mirror, limit int) error {
	r.note("mirror %s %q from %v", t.name, m.prefix, m.position)
	log := t.log(t.acked, t.start)
	for ; limit > 0; limit-- {
		sub := r.subscribe(table, t, m)
		if sub.caughtUp && !m.isOwedEvent(log) {
			return nil
		}
		ev, err, ok := sub.pull()
		switch {
		case !ok:
			return violation("a subscription to %s ends without an error", t.name)
		case errors.Is(err, store.ErrGap) && m.mayHaveGap(log):
			r.note("mirror starts again: %v", err)
			r.unsubscribe(m)
			m.restart(t, store.Current())
		case errors.Is(err, store.ErrGap):
			return violation("a subscriber of %s has missed nothing, but gets %v", t.name, err)
		case err != nil:
			return err
		default:
			if err := m.take(ev, sub, log); err != nil {
				return fmt.Errorf("mirror of %s %q at %v: %w", t.name, m.prefix, m.position, err)
			}
		}
	}
	return nil
}

func (m *mirror) isOwedEvent(log *logModel) bool {
	for key, rec := range log.last {
		if strings.HasPrefix(key, m.prefix) && rec.Offset >= m.next && !rec.Deleted && !log.hides(rec) {
			return true
		}
	}
	return false
}

func (m *mirror) mayHaveGap(log *logModel) bool {
	if m.position == store.Current() || m.position == store.Oldest() {
		return false
	}
	if m.rewinds != log.table.rewinds || m.position.Offset() < log.start {
		return true
	}
	for _, rec := range log.records {
		if rec.Deleted && rec.Offset >= m.position.Offset() && (log.table.compacts || rec.erases && rec.Offset >= m.began) {
			return true
		}
	}
	return false
}

// take checks one event and applies it.
func (m *mirror) take(ev store.Event, sub *subscription, log *logModel) error {
	if m.position == store.Oldest() || m.position == store.Current() {
		m.began = log.table.end()
	}
	m.position = ev.Next
	switch ev.Kind {
	case store.KindReset:
		clear(m.copy)
	case store.KindTrim:
		if ev.Offset > log.start {
			return violation("a trim to %d is announced, but the log starts at %d", ev.Offset, log.start)
		}
		for _, before := range sub.extents {
			if sub.caughtUp && before.start < ev.Offset && before.end > ev.Next.Offset() {
				return violation("a trim to %d overtakes the writes up to %d", ev.Offset, before.end)
			}
		}
		maps.DeleteFunc(m.copy, func(_ string, rec store.Record) bool { return rec.Offset < ev.Offset })
	case store.KindCaughtUp:
		sub.caughtUp = true
		return m.compare(sub, log)
	case store.KindPut, store.KindDelete:
		want, erasure := log.at(ev.Offset), log.erased[ev.Key]
		switch {
		case want == nil || !sameRecord(ev.Record, want.Record) || !strings.HasPrefix(ev.Key, m.prefix):
			return violation("it gets %s, which was never written there", describe(ev.Record))
		case ev.Offset < m.next:
			return violation("it gets %s again or out of order", describe(ev.Record))
		case erasure != nil && ev.Offset < erasure.Offset:
			return violation("it gets %s, which was erased", describe(ev.Record))
		}
		m.copy.apply(ev.Record)
		m.next = ev.Offset + 1
		if sub.caughtUp && want == log.records[len(log.records)-1] {
			return m.compare(sub, log)
		}
	}
	return nil
}

// compare checks that the mirror holds the state that the table had at its position. A subscriber
// that has been paused may not have heard yet of a trim or an erasure.
func (m *mirror) compare(sub *subscription, log *logModel) error {
	at := m.position.Offset()
	want, got := log.fold(func(rec *record) bool { return rec.Offset < at }), maps.Clone(m.copy)
	maps.DeleteFunc(got, func(key string, rec store.Record) bool {
		erasure := log.erased[key]
		return rec.Offset < log.start && sub.start < log.start || erasure != nil && erasure.Offset >= at
	})
	return sameRecords("the copy", got.under(m.prefix), want.under(m.prefix))
}
