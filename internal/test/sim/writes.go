package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/store"
)

// Few keys, so that they are overwritten and deleted often.
var (
	keys        = []string{"a/0", "a/1", "a/2", "a/3", "a/4", "b/0", "b/1", "b/2", "b/3", "c", "c\x00\xff", "d"}
	prefixes    = []string{"", "", "a/", "b/", "c"}
	cursorNames = []string{"first", "second"}
)

// maxLead is how far ahead of the clock a record may be dated.
const maxLead = 5 * time.Second

// A draft is a batch being put together, and the same for the model.
type draft struct {
	write
	batch    store.Batch
	conflict bool // an expectation in it is false
}

// valueMark starts every value, so that a search of the files can tell whose it is.
func valueMark(table, key string) string { return "<" + table + " " + key + " " }

func (r *run) newRecord(key string) record {
	r.model.serial++
	now := r.disk.Clock().Now().Truncate(time.Millisecond)
	return record{Record: store.Record{Key: key, Time: now}, serial: r.model.serial, written: r.model.elapsed}
}

func (r *run) addPut(d *draft, t *tableModel, key string, size int) {
	rec := r.newRecord(key)
	rec.Value = fmt.Appendf(nil, "%s%d>", valueMark(t.name, key), rec.serial)
	for len(rec.Value) < size {
		rec.Value = append(rec.Value, "\x00\x00ab"[r.rng.IntN(4)])
	}
	switch {
	case size == 0:
		rec.Value = nil
		d.batch.Put(key, nil)
	case r.oneIn(12):
		rec.Time = rec.Time.Add(maxLead - time.Duration(r.rng.IntN(20_000))*time.Millisecond)
		rec.Headers = []store.Header{{Key: "serial", Value: fmt.Append(nil, rec.serial)}}
		d.batch.Add(rec.Record)
	default:
		d.batch.Put(key, rec.Value)
	}
	d.records = append(d.records, rec)
}

func (r *run) addDelete(d *draft, key string, erase bool) {
	rec := r.newRecord(key)
	rec.Deleted, rec.erases = true, erase
	if erase {
		d.batch.Erase(key)
	} else {
		d.batch.Delete(key)
	}
	d.records = append(d.records, rec)
}

func (r *run) addExpectation(d *draft, log *logModel) {
	key, offset := r.anyKey(), store.Absent
	if rec, live := log.state()[key]; live {
		offset = rec.Offset
	}
	if r.oneIn(3) {
		offset, d.conflict = offset+1, true
	}
	d.batch.Expect(key, offset)
}

func (r *run) addCursorMove(d *draft, log *logModel, stale bool) {
	d.cursor = pick(r.rng, cursorNames...)
	r.model.serial++
	d.position = store.AtOffset(int64(r.model.serial))
	from := log.cursors[d.cursor]
	if stale {
		from, d.conflict = d.position, true
	}
	d.batch.MoveCursor(d.cursor, from, d.position)
}

func (r *run) anyKey() string { return pick(r.rng, keys...) }

func put(key string, size int) tableStep {
	return func(r *run, table *store.Table, t *tableModel) error {
		var d draft
		r.addPut(&d, t, key, size)
		return r.commit(table, t, &d)
	}
}

func remove(key string, erase bool) tableStep {
	return func(r *run, table *store.Table, t *tableModel) error {
		var d draft
		r.addDelete(&d, key, erase)
		return r.commit(table, t, &d)
	}
}

func moveCursor(r *run, table *store.Table, t *tableModel) error {
	var d draft
	r.addCursorMove(&d, t.log(t.acked, t.start), false)
	return r.commit(table, t, &d)
}

// writeBatch writes a few random changes, which together fit the smallest segment.
func writeBatch(r *run, table *store.Table, t *tableModel) error {
	var d draft
	log := t.log(t.acked, t.start)
	if r.oneIn(4) {
		r.addExpectation(&d, log)
	}
	if r.oneIn(6) {
		r.addCursorMove(&d, log, r.oneIn(6))
	}
	count := 1 + r.rng.IntN(5)
	for range count {
		if r.oneIn(4) {
			r.addDelete(&d, r.anyKey(), t.name != sourceTable && r.oneIn(8))
		} else {
			r.addPut(&d, t, r.anyKey(), max(r.rng.IntN(600/count)-50/count, 0))
		}
	}
	return r.commit(table, t, &d)
}

// writeMany writes a batch that is long enough to be rehearsed, if a segment holds one.
func writeMany(r *run, table *store.Table, t *tableModel) error {
	var d draft
	for range min(130, table.Config().SegmentBytes/128) {
		if r.oneIn(4) {
			r.addDelete(&d, r.anyKey(), t.name != sourceTable && r.oneIn(32))
		} else {
			r.addPut(&d, t, r.anyKey(), 1)
		}
	}
	return r.commit(table, t, &d)
}

// putLarge fills a good part of a segment. A few of them make the log write zeros ahead.
func putLarge(r *run, table *store.Table, t *tableModel) error {
	return put(r.anyKey(), int(table.Config().SegmentBytes/6))(r, table, t)
}

// commit writes a draft. While that is under way the model has it as in flight.
func (r *run) commit(table *store.Table, t *tableModel, d *draft) error {
	r.attempt.needsRoom, r.attempt.writing = true, true
	d.place(table.Stats().EndOffset)
	r.note("write %s [%d, %d) %v cursor=%q conflict=%t", t.name, d.first, d.end, d, d.cursor, d.conflict)
	before, unresolved := len(t.writes), len(t.writes) > t.acked
	if !d.conflict && !unresolved {
		t.writes = append(t.writes, d.write)
	}
	last, err := table.Write(r.ctx, &d.batch)
	switch {
	case r.process.Dead():
		return err
	case err == nil && (unresolved || t.syncFailed):
		return violation("%s takes a write after a failed sync or a write of unknown outcome", t.name)
	case err == nil && d.conflict:
		return violation("%s takes a write whose expectation is false", t.name)
	case err == nil && len(d.records) > 0 && last != d.end-1:
		return violation("%s puts a write at %d, want %d", t.name, last, d.end-1)
	case err == nil:
		t.acknowledge()
		return nil
	case errors.Is(err, store.ErrConflict) && !d.conflict:
		return violation("%s refuses a true expectation: %v", t.name, err)
	case errors.Is(err, store.ErrConflict):
		return nil
	case errors.Is(err, store.ErrOutcomeUnknown):
		return err
	case t.acked > before:
		return violation("%s showed a write and then refused it: %v", t.name, err)
	}
	t.writes = t.writes[:before]
	return err
}

// place gives the draft its offsets. A cursor's record comes before the others.
func (d *draft) place(first int64) {
	d.first, d.end = first, first
	if d.cursor != "" {
		d.end++
	}
	for i := range d.records {
		d.records[i].Offset = d.end
		d.end++
	}
}

func (d *draft) String() string {
	var text []byte
	for _, rec := range d.records {
		verb := "put"
		if rec.erases {
			verb = "erase"
		} else if rec.Deleted {
			verb = "delete"
		}
		text = fmt.Appendf(text, "%s %q; ", verb, rec.Key)
	}
	return string(text)
}
