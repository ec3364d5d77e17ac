package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/foldlog/foldlog/store"
)

const maxHeldViews = 2

// A heldView stays open while the table changes, and must go on showing the same state.
type heldView struct {
	table string
	view  *store.View
	want  state
}

// openView checks a view of now, of an offset or of a time, and perhaps keeps it.
func openView(r *run, table *store.Table, t *tableModel) error {
	log, end := t.log(t.acked, t.start), table.Stats().EndOffset
	at, include, mayGap := store.Newest(), func(*record) bool { return true }, false
	cleaned := t.compacts || len(log.erased) > 0
	switch r.rng.IntN(3) {
	case 0:
		offset := r.rng.Int64N(end + 1)
		at, include = store.AtOffset(offset), func(rec *record) bool { return rec.Offset < offset }
		mayGap = offset < end && cleaned || offset < t.start
	case 1:
		when := r.disk.Clock().Now().Add(-time.Duration(r.rng.IntN(30_000)) * time.Millisecond).Truncate(time.Millisecond)
		at, include = store.AtTime(when), func(rec *record) bool { return !rec.Time.After(when) }
		mayGap = cleaned || t.start > 0
	}
	r.note("view %s at %v", t.name, at)
	view, err := table.View(at)
	switch {
	case errors.Is(err, store.ErrGap) && mayGap:
		return nil
	case errors.Is(err, store.ErrGap):
		return violation("%s has all that a view at %v needs, but gives %v", t.name, at, err)
	case err != nil:
		return err
	}
	r.views = append(r.views, heldView{t.name, view, log.fold(include)})
	if err := checkState(view, r.views[len(r.views)-1].want, ""); err != nil {
		return fmt.Errorf("the view at %v: %w", at, err)
	}
	if at.Offset() >= 0 || at == store.Newest() {
		r.mirrorFrom(r.views[len(r.views)-1], t)
	}
	if len(r.views) > maxHeldViews {
		return closeView(r)
	}
	return nil
}

// mirrorFrom starts a mirror afresh from a view, which must then miss nothing.
func (r *run) mirrorFrom(held heldView, t *tableModel) {
	m := r.anyMirror(t)
	r.unsubscribe(m)
	m.restart(t, held.view.Position())
	m.next = m.position.Offset()
	for _, rec := range held.want.under(m.prefix) {
		m.copy.apply(rec)
	}
}

// closeView checks the oldest view once more and closes it.
func closeView(r *run) error {
	if len(r.views) == 0 {
		return nil
	}
	held := r.views[0]
	r.views = slices.Delete(r.views, 0, 1)
	r.note("close the view of %s at %v", held.table, held.view.Position())
	if err := errors.Join(checkState(held.view, held.want, ""), held.view.Close()); err != nil {
		return fmt.Errorf("a view held open: %w", err)
	}
	return nil
}
