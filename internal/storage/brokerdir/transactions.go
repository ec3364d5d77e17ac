package brokerdir

import (
	"fmt"
	"sort"
	"sync"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// A mark is a place where a producer's transaction begins or ends.
type mark struct {
	producer, offset int64
	kind             markKind
}

type markKind uint8

const (
	begins markKind = iota // or goes on, from an earlier segment
	commits
	aborts
)

func (f *logFile) noteTransaction(b batch.Batch) error {
	if !b.Transactional() {
		return nil
	}
	m := mark{producer: b.Producer().ID, offset: b.BaseOffset()}
	if !b.Control() {
		if b.Count() > 0 && !f.begun[m.producer] {
			f.begun[m.producer], f.marks = true, append(f.marks, m)
		}
		return nil
	}
	var marker batch.Records
	marker.Reset(b)
	if !marker.Next() {
		return marker.Err() // The cleaner empties a marker only when its transaction has no data left.
	}
	kind, ok := marker.ControlType()
	if !ok {
		return fmt.Errorf("%w: its marker has no type", batch.ErrMalformed)
	}
	switch kind {
	case batch.AbortMarker:
		m.kind = aborts
	case batch.CommitMarker:
		m.kind = commits
	default:
		return nil
	}
	delete(f.begun, m.producer)
	f.marks = append(f.marks, m)
	return nil
}

// A ledger knows how the transactions of one set of files ended. It goes by the markers, which have
// checksums, and not by the broker's .txnindex files, which have none and lag.
type ledger struct {
	mu      sync.RWMutex
	open    map[int64]int64  // first offset, by producer
	aborted map[int64][]span // in order, by producer
}

type span struct{ first, marker int64 }

func newLedger() *ledger { return &ledger{open: map[int64]int64{}, aborted: map[int64][]span{}} }

// add takes the marks that follow those added before.
func (l *ledger) add(marks []mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range marks {
		first, open := l.open[m.producer]
		switch {
		case m.kind == begins && !open:
			l.open[m.producer] = m.offset
		case m.kind == aborts && open:
			l.aborted[m.producer] = append(l.aborted[m.producer], span{first, m.offset})
			fallthrough
		case m.kind == commits:
			delete(l.open, m.producer)
		}
	}
}

// stableEnd returns where the first open transaction begins, or else end.
func (l *ledger) stableEnd(end int64) int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, first := range l.open {
		end = min(end, first)
	}
	return end
}

func (l *ledger) isAborted(b batch.Batch) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	spans := l.aborted[b.Producer().ID]
	i := sort.Search(len(spans), func(i int) bool { return spans[i].marker > b.BaseOffset() })
	return i < len(spans) && spans[i].first <= b.BaseOffset()
}
