package server

import (
	"bytes"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// visible reports whether a client may see a committed record.
func visible(state *table.State, r *batch.Record) (bool, error) {
	if r.Offset < state.Start() || batch.Reserved(r.Key) {
		return false, nil
	}
	if r.Key == nil || !state.ErasurePending() {
		return true, nil
	}
	erased, err := state.Erased(string(r.Key), r.Offset)
	return !erased, err
}

// reservedMark is in every reserved key and header. It lacks the prefix's zero byte, at which a
// search would stop several times in each record.
var reservedMark = []byte(batch.ReservedPrefix[1:])

// plainlyVisible reports, without decoding b, that it has nothing to hide. False proves nothing.
func plainlyVisible(state *table.State, b batch.Batch) bool {
	return b.Codec() == batch.None && b.BaseOffset() >= state.Start() && !state.ErasurePending() && !bytes.Contains(b, reservedMark)
}

// sifter takes out of batches what clients may not see.
type sifter struct {
	run     []byte
	records batch.Records
	builder batch.Builder
	largest int // payload since the buffers were last dropped
}

// sift returns what a client may see of b: b itself if same, or a batch that is valid until the next
// call, or nil.
func (s *sifter) sift(state *table.State, b batch.Batch) (shown batch.Batch, same bool, err error) {
	if state.Set.Hidden(b) {
		return nil, false, nil
	}
	if plainlyVisible(state, b) {
		return b, true, nil
	}
	it := &s.records
	for it.Reset(b); it.Next(); {
		if ok, err := visible(state, &it.Record); err != nil {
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
func (s *sifter) rewrite(state *table.State, b batch.Batch) (batch.Batch, error) {
	s.builder.Rewrite(b)
	it := &s.records
	for it.Reset(b); it.Next(); {
		ok, err := visible(state, &it.Record)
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
func (s *sifter) shrink() {
	if max(cap(s.run), s.largest) > keptScratch {
		*s = sifter{}
	}
}
