package sim

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// The projection's source keeps all its history. Its target has no tableModel: it is right when
// it equals the fold of the source up to its cursor.
const (
	sourceTable    = "events"
	targetTable    = "digests"
	projectionName = "digest"
)

// digest chains an event onto a key's earlier ones, so that one missed, repeated or replaced shows. It is
// so wide that all keys together fill most of one batch of the target.
func digest(before []byte, event store.Record) []byte {
	return fmt.Appendf(nil, "%040x", crc32.ChecksumIEEE(fmt.Appendf(nil, "%s %d %s", before, event.Offset, event.Value)))
}

func applyDigest(tx *fold.Tx, ev store.Event) error {
	before, err := tx.Get(ev.Key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	tx.Put(ev.Key, digest(before, ev.Record))
	return nil
}

// project brings the target up to date, and sometimes compacts it.
func project(r *run, source *store.Table, t *tableModel) (err error) {
	r.note("project")
	r.attempt.needsRoom = true
	target, err := r.store.Table(targetTable, &store.Config{SegmentBytes: 1 << 10})
	if err != nil {
		return err
	}
	r.tables[targetTable] = target
	p := &fold.Projection{Name: projectionName, Source: source, Target: target, Apply: applyDigest}
	if err := p.CatchUp(r.ctx); err != nil {
		return err
	}
	if records := t.log(t.acked, 0).records; len(records) > 0 {
		r.model.projected = records[len(records)-1].Offset + 1
	}
	if r.oneIn(3) {
		err = target.Compact(r.ctx)
	}
	return errors.Join(err, r.checkProjection())
}

func (r *run) checkProjection() error {
	target := r.tables[targetTable]
	if target == nil {
		if r.model.projected > 0 {
			return violation("table %s is gone", targetTable)
		}
		return nil
	}
	cursor, err := target.Cursor(projectionName)
	if err != nil {
		return err
	}
	done, end := max(cursor.Offset(), 0), r.tables[sourceTable].Stats().EndOffset
	if done < r.model.projected || done > end {
		return violation("the projection is at %d of %d, having acknowledged %d", done, end, r.model.projected)
	}
	want, got, source := map[string]string{}, map[string]string{}, r.model.table(sourceTable)
	for _, w := range source.writes {
		if len(w.records) > 0 && w.records[0].Offset < done && done < w.end {
			return violation("the projection is at %d, inside the batch [%d, %d)", done, w.first, w.end)
		}
	}
	for _, rec := range source.log(source.acked, 0).records {
		if rec.Offset < done {
			want[rec.Key] = string(digest([]byte(want[rec.Key]), rec.Record))
		}
	}
	for rec, err := range target.Scan("") {
		if err != nil {
			return err
		}
		got[rec.Key] = string(rec.Value)
	}
	if !maps.Equal(got, want) {
		return violation("the projection at %d holds %q, want %q", done, got, want)
	}
	return nil
}
