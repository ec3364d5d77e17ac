package store

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// View is a table's state as of one position, whatever is written later. It keeps the files that
// it needs on the disk, and with them what has been erased since, until Close.
type View struct {
	table    *Table
	asOf     state.AsOf
	position Position
	pin      *viewPin
}

// viewPin lets reads that are under way finish when their view is closed.
type viewPin struct {
	state  *state.State
	users  refs.Count
	closed atomic.Bool
}

// View is the state made by the retained records before at: Newest or Current for now, AtOffset for
// the past. For AtTime it is each key's last record whose time is not after it, in whatever order
// times were written. It is ErrGap where compaction may have removed what it needs, or retention
// has passed it. The caller must Close it.
//
// A view of the present hides the values that have expired when it is made, and one of a time those that had
// expired by then. At an earlier offset, only a tombstone ends a value.
func (t *Table) View(at Position) (*View, error) {
	if err := t.engine().Reach(context.Background(), at.engine()); err != nil {
		return nil, err
	}
	s, err := t.states().Pin()
	if err != nil {
		return nil, err
	}
	asOf, next, err := changes.ViewAt(s, at.engine())
	if err != nil {
		s.Release()
		return nil, err
	}
	v := &View{table: t, asOf: asOf, position: Position(next), pin: &viewPin{state: s}}
	runtime.AddCleanup(v, (*viewPin).close, v.pin) // A view that is forgotten must not hold files for ever.
	return v, nil
}

// Position is where to subscribe from to miss nothing that the view lacks.
func (v *View) Position() Position { return v.position }

// Get is Table.Get as of the view.
func (v *View) Get(key string) (r Record, err error) {
	if err := v.enter(); err != nil {
		return Record{Offset: Absent}, err
	}
	defer v.pin.leave()
	found, err := v.pin.state.Get(key, v.asOf, func(raw batch.Record) { r.loadKeyed(&raw, key, clone(raw.Value)) })
	if found && !batch.Reserved(key) {
		return r, nil
	}
	return v.table.miss(key, err)
}

// AppendValue is Table.AppendValue as of the view.
func (v *View) AppendValue(dst []byte, key string) ([]byte, error) {
	if err := v.enter(); err != nil {
		return dst, err
	}
	defer v.pin.leave()
	longer := dst
	found, err := v.pin.state.Get(key, v.asOf, func(raw batch.Record) { longer = append(dst, raw.Value...) })
	if found && !batch.Reserved(key) {
		return longer, nil
	}
	_, err = v.table.miss(key, err)
	return dst, err
}

// Scan is Table.Scan as of the view.
func (v *View) Scan(prefix string) iter.Seq2[Record, error] {
	return v.ScanWith(ScanOptions{Prefix: prefix})
}

// Range is Table.Range as of the view.
func (v *View) Range(from, to string) iter.Seq2[Record, error] {
	return v.ScanWith(ScanOptions{From: from, To: to})
}

// ScanWith is Table.ScanWith as of the view.
func (v *View) ScanWith(opts ScanOptions) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		err := v.enter()
		if err == nil {
			defer v.pin.leave()
			err = v.table.scan(v.pin.state, v.asOf, opts, yield)
		}
		if err != nil {
			yield(Record{Offset: Absent}, err)
		}
	}
}

// Close lets go of the view's files; a loop over it that has begun may finish. A second call is a no-op.
func (v *View) Close() error {
	v.pin.close()
	return nil
}

func (v *View) enter() error {
	defer runtime.KeepAlive(v)
	if err := v.table.states().Closed(); err != nil {
		return err
	}
	if v.pin.closed.Load() || !v.pin.users.TryAcquire() {
		return fmt.Errorf("%w: this view of table %s is no longer open", ErrClosed, v.table.engine().Name())
	}
	return nil
}

func (p *viewPin) leave() {
	if p.users.Release() {
		p.state.Release()
	}
}

func (p *viewPin) close() {
	if !p.closed.Swap(true) {
		p.leave()
	}
}
