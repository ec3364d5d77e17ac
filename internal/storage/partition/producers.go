package partition

import "slices"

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
