package server

import (
	"errors"
	"sync"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// plainlyVisible reports cheaply that b has nothing to hide. False proves nothing.
func plainlyVisible(state *state.State, b batch.Batch) bool {
	return state.HidesOnlyInternal(b.BaseOffset()) && (b.BaseOffset() >= state.PlainFrom || !b.MayHaveReserved())
}

// batchFilter takes out of batches what clients may not see.
type batchFilter struct {
	run     []byte
	records batch.Records
	builder batch.Builder
	headers batch.Headers
	turn    *sync.Mutex // the inflater's, from the first large payload until release
}

// sift returns what a client may see of b: b itself if same, or a batch that is valid until the next
// call, or nil. An empty batch counts as hidden, since kafka-go cannot read two in a row.
func (s *batchFilter) sift(state *state.State, b batch.Batch, in *inflater) (shown batch.Batch, same bool, err error) {
	if state.Set.Hidden(b) || b.Count() == 0 {
		return nil, false, nil
	}
	if plainlyVisible(state, b) {
		return b, true, nil
	}
	it := &s.records
	for s.open(b, in); it.Next(); {
		if ok, err := state.Visible(&it.Record); err != nil {
			return nil, false, err
		} else if !ok || hasReserved(it.Headers) {
			shown, err = s.rewrite(state, b)
			return shown, false, err
		}
	}
	return b, true, it.Err()
}

// open starts on b's records, and first waits for its turn if they are large.
func (s *batchFilter) open(b batch.Batch, in *inflater) {
	if s.turn == nil {
		s.records.ResetWithin(b, smallPayload)
		if !errors.Is(s.records.Err(), batch.ErrPayloadLimit) {
			return
		}
		s.turn = &in.turn
		s.turn.Lock()
	}
	s.records.Reset(b)
}

// rewrite leaves out hidden records, and the engine's own headers: a client that copied those to
// another table would be refused. So an erasure becomes a plain tombstone.
func (s *batchFilter) rewrite(state *state.State, b batch.Batch) (batch.Batch, error) {
	s.builder.Rewrite(b)
	it := &s.records
	for it.Reset(b); it.Next(); {
		ok, err := state.Visible(&it.Record)
		if err != nil {
			return nil, err
		}
		if ok {
			it.Headers = s.withoutReserved(it.Headers)
			s.builder.Add(&it.Record)
		}
	}
	if it.Err() != nil || s.builder.Len() == 0 {
		return nil, it.Err()
	}
	return s.builder.Finish()
}

func hasReserved(headers batch.Headers) bool {
	for key := range headers.All() {
		if batch.Reserved(key) {
			return true
		}
	}
	return false
}

// withoutReserved returns headers that are valid until the next call.
func (s *batchFilter) withoutReserved(headers batch.Headers) batch.Headers {
	s.headers = s.headers[:0]
	for key, value := range headers.All() {
		if !batch.Reserved(key) {
			s.headers = s.headers.Add(string(key), value)
		}
	}
	return s.headers
}

// release gives up the turn, and lets go of buffers that a large batch has grown.
func (s *batchFilter) release() {
	if s.turn != nil {
		defer s.turn.Unlock()
	}
	if s.turn != nil || cap(s.run) > smallPayload {
		*s = batchFilter{}
	}
}
