package logmeta

import "slices"

// Producer is an idempotent producer's epoch and its last batches, oldest first.
type Producer struct {
	ID      int64           `msgpack:"id"`
	Epoch   int16           `msgpack:"epoch"`
	Batches []ProducedBatch `msgpack:"batches"`
}

// ProducedBatch is where a producer's batch went.
type ProducedBatch struct {
	Sequence   int32 `msgpack:"sequence"`
	BaseOffset int64 `msgpack:"base"`
	LastOffset int64 `msgpack:"last"`
}

// ForgetProduced makes the producers' state forget the batches that reach into [from, to), which
// the log does not have. A retry of one is then written, and not taken for a duplicate.
func (m *Meta) ForgetProduced(from, to int64) {
	var kept []Producer
	for _, p := range m.Producers {
		p.Batches = slices.DeleteFunc(slices.Clone(p.Batches), func(b ProducedBatch) bool {
			return b.LastOffset >= from && b.BaseOffset < to
		})
		if len(p.Batches) > 0 {
			kept = append(kept, p)
		}
	}
	m.Producers = kept
}
