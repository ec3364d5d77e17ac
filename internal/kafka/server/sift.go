package server

import (
	"bytes"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// reservedMark is in every reserved key and header. It lacks the prefix's zero byte, at which a
// search would stop several times in each record.
var reservedMark = []byte(batch.ReservedPrefix[1:])

// plainlyVisible reports, without decoding b, that it has nothing to hide. False proves nothing.
func plainlyVisible(state *state.State, b batch.Batch) bool {
	return b.Codec() == batch.None && state.HidesOnlyInternal(b.BaseOffset()) && !bytes.Contains(b, reservedMark)
}

// batchFilter takes out of batches what clients may not see.
type batchFilter struct {
	run     []byte
	records batch.Records
	builder batch.Builder
	largest int // payload since the buffers were last dropped
}

// sift returns what a client may see of b: b itself if same, or a batch that is valid until the next
// call, or nil.
func (s *batchFilter) sift(state *state.State, b batch.Batch) (shown batch.Batch, same bool, err error) {
	if state.Set.Hidden(b) {
		return nil, false, nil
	}
	if plainlyVisible(state, b) {
		return b, true, nil
	}
	it := &s.records
	for it.Reset(b); it.Next(); {
		if ok, err := state.Visible(&it.Record); err != nil {
			return nil, false, err
		} else if !ok || it.Erases() {
			shown, err = s.rewrite(state, b)
			return shown, false, err
		}
	}
	s.largest = max(s.largest, it.At)
	return b, true, it.Err()
}

// rewrite shows an erasure as a plain tombstone: its header is reserved, so a client that copied
// the record to another table would be refused.
func (s *batchFilter) rewrite(state *state.State, b batch.Batch) (batch.Batch, error) {
	s.builder.Rewrite(b)
	it := &s.records
	for it.Reset(b); it.Next(); {
		ok, err := state.Visible(&it.Record)
		if err != nil {
			return nil, err
		}
		if it.Erases() {
			it.Headers = nil
		}
		if ok {
			s.builder.Add(&it.Record)
		}
	}
	s.largest = max(s.largest, it.At)
	if it.Err() != nil || s.builder.Len() == 0 {
		return nil, it.Err()
	}
	return s.builder.Finish()
}

// shrink lets go of buffers that a large batch has grown.
func (s *batchFilter) shrink() {
	if max(cap(s.run), s.largest) > keptScratch {
		*s = batchFilter{}
	}
}
