package commit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

const (
	// keptBatches is how many requests an idempotent producer may have in flight.
	keptBatches = 5
	// maxProducers bounds the state. Past it, the half that has been silent longest is forgotten.
	maxProducers = 4096
)

// What can be wrong with an idempotent producer's batch.
var (
	ErrOutOfOrder = errors.New("the batch's sequence number does not follow its producer's last")
	ErrOldEpoch   = errors.New("the producer has gone on to a later epoch")
)

// Producers remembers each idempotent Kafka producer's last batches, so that a retry is written once.
// It is derived from the log's batches, and must be saved before anything keeps an opening from
// replaying them: a saved key index, a cleaning or a trim. The zero value needs Restore.
type Producers struct {
	mu      sync.Mutex // No other lock is taken under it.
	byID    map[int64]logmeta.Producer
	end     int64 // The batches below it are counted.
	unsaved bool
}

// Restore implements state.Observer.
func (p *Producers) Restore(meta *logmeta.Meta) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byID, p.end, p.unsaved = map[int64]logmeta.Producer{}, meta.ProducersEnd, false
	for _, producer := range meta.Producers {
		if len(producer.Batches) > 0 {
			p.byID[producer.ID] = producer
		}
	}
}

// Observe implements state.Observer.
func (p *Producers) Observe(b batch.Batch) {
	id := b.Producer().ID
	if id < 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.BaseOffset() < p.end {
		return
	}
	p.byID[id], p.end, p.unsaved = withBatch(p.byID[id], b), b.NextOffset(), true
	if len(p.byID) > maxProducers {
		for _, silent := range p.byAgeLocked()[:maxProducers/2] {
			delete(p.byID, silent.ID)
		}
	}
}

func (p *Producers) byAgeLocked() []logmeta.Producer {
	last := func(p logmeta.Producer) int64 { return p.Batches[len(p.Batches)-1].LastOffset }
	return slices.SortedFunc(maps.Values(p.byID), func(a, b logmeta.Producer) int { return cmp.Compare(last(a), last(b)) })
}

func withBatch(p logmeta.Producer, b batch.Batch) logmeta.Producer {
	stamp, kept := b.Producer(), p.Batches[max(len(p.Batches)+1-keptBatches, 0):]
	if stamp.Epoch != p.Epoch {
		kept = nil
	}
	last := logmeta.ProducedBatch{Sequence: stamp.Sequence, BaseOffset: b.BaseOffset(), LastOffset: b.LastOffset()}
	return logmeta.Producer{ID: stamp.ID, Epoch: stamp.Epoch, Batches: append(slices.Clip(kept), last)}
}

// deduplicate returns the last offset of b's first copy if b is a retry, or else -1, and then notes b
// among the group's batches in pending. As in Kafka, an unknown producer may start anywhere.
func (p *Producers) deduplicate(b batch.Batch, pending *map[int64]logmeta.Producer) (int64, error) {
	stamp := b.Producer()
	if stamp.ID < 0 {
		return -1, nil
	}
	known, ok := (*pending)[stamp.ID]
	if !ok {
		p.mu.Lock()
		known, ok = p.byID[stamp.ID]
		p.mu.Unlock()
	}
	due := int32(0)
	if ok && stamp.Epoch == known.Epoch {
		for _, sent := range known.Batches {
			span := sent.LastOffset - sent.BaseOffset
			if sent.Sequence == stamp.Sequence && span == b.LastOffset()-b.BaseOffset() {
				return sent.LastOffset, nil
			}
			due = int32((int64(sent.Sequence) + span + 1) & math.MaxInt32)
		}
	}
	switch {
	case ok && stamp.Epoch < known.Epoch:
		return -1, fmt.Errorf("%w: producer %d sent epoch %d after %d", ErrOldEpoch, stamp.ID, stamp.Epoch, known.Epoch)
	case ok && stamp.Sequence != due:
		return -1, fmt.Errorf("%w: producer %d sent %d, where %d is due", ErrOutOfOrder, stamp.ID, stamp.Sequence, due)
	case *pending == nil:
		*pending = map[int64]logmeta.Producer{}
	}
	(*pending)[stamp.ID] = withBatch(known, b)
	return -1, nil
}

// Save makes the producers' state in the log's metadata independent of every batch observed so far.
func (p *Producers) Save(log *partition.Log) error {
	p.mu.Lock()
	var list []logmeta.Producer
	end, unsaved := p.end, p.unsaved
	if unsaved {
		list = p.byAgeLocked()
	}
	p.mu.Unlock()
	if !unsaved {
		return nil
	}
	// A batch that is saved here and then lost would have its retry taken for a duplicate.
	if err := log.Sync(); err != nil {
		return err
	}
	err := log.UpdateMeta(func(m *logmeta.Meta) {
		if end > m.ProducersEnd {
			m.Producers, m.ProducersEnd = list, end
		}
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.end == end {
		p.unsaved = false
	}
	return err
}
