package commit

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// checkLocked judges a group in queue order, each write against the state and against
// those accepted before it, sets the errors of the refused, and returns the batches to append.
func (q *Queue) checkLocked(group []*Write) ([]*Write, error) {
	limit := q.states.Last().Set.Settings.BatchLimit()
	plain := func(w *Write) bool {
		return w.Batch != nil && len(w.Expect) == 0 && w.Batch.Producer().ID < 0 && limit.Check(w.Batch.Size()) == nil
	}
	if !slices.ContainsFunc(group, func(w *Write) bool { return !plain(w) }) {
		return group, nil
	}
	s, err := q.states.PinLast()
	if err != nil {
		return nil, err
	}
	defer s.Release()
	c := checker{state: s, end: s.End}
	c.watch(group[1:])
	var accepted []*Write
	for _, w := range group {
		w.Last, w.err = -1, nil
		if w.Batch != nil {
			w.err = limit.Check(w.Batch.Size())
		}
		if w.err == nil {
			w.err = c.judge(w)
		}
		if w.err != nil || w.Batch == nil {
			continue
		}
		w.Batch.SetBaseOffset(c.end)
		w.Last, w.err = q.producers.deduplicate(w.Batch, &c.producers)
		if w.err != nil || w.Last >= 0 {
			continue
		}
		if err := c.accept(w.Batch); err != nil {
			return nil, err
		}
		accepted = append(accepted, w)
	}
	return accepted, nil
}

// checker is the state as it will be once the writes accepted so far are in.
type checker struct {
	state     *state.State
	end       int64
	keys      map[string]*pending // These are the keys that later writes expect. Each is nil until it is written.
	producers map[int64]logmeta.Producer
	records   batch.Records
	written   *writtenKeys // It is nil unless a later write expects a Span.
}

type pending struct {
	offset int64
	value  []byte
}

func (c *checker) watch(writes []*Write) {
	for _, w := range writes {
		for _, e := range w.Expect {
			if c.keys == nil {
				c.keys = map[string]*pending{}
			}
			c.keys[e.Key] = nil
			if e.Span != nil && c.written == nil {
				c.written = new(writtenKeys)
			}
		}
	}
}

func (c *checker) accept(b batch.Batch) error {
	c.end = b.NextOffset()
	if c.keys == nil {
		return nil
	}
	it := &c.records
	for it.Reset(b); it.Next(); {
		c.written.add(it.Key)
		if _, watched := c.keys[string(it.Key)]; watched && it.Key != nil {
			p := &pending{offset: -1}
			if it.Value != nil && !c.state.Expired(&it.Record, nil) {
				p.offset = it.Offset
			}
			if batch.Reserved(it.Key) {
				p.value = bytes.Clone(it.Value)
			}
			c.keys[string(it.Key)] = p
		}
	}
	return it.Err()
}

func (c *checker) judge(w *Write) error {
	if w.ReadAt > 0 {
		return c.thin(w)
	}
	for i := range w.Expect {
		if err := c.verify(&w.Expect[i]); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) verify(e *Expectation) (err error) {
	if e.Span != nil {
		return c.verifySpan(e.Span)
	}
	if end, ok := e.unwrittenSince(); ok {
		return c.verifyUnwritten(e.Key, end)
	}
	now := c.keys[e.Key]
	if now == nil {
		now = new(pending)
		if e.ByValue {
			_, err = c.state.Get(e.Key, c.state.Now(), func(r batch.Record) { now.value = bytes.Clone(r.Value) })
		} else {
			now.offset, err = c.state.Offset(e.Key)
		}
	}
	name := c.state.Name()
	switch {
	case err != nil:
		return err
	case e.ByValue && !bytes.Equal(now.value, e.Value):
		return fmt.Errorf("%w: cursor %q of table %s is not where the batch moves it from; read it again",
			errs.ErrConflict, strings.TrimPrefix(e.Key, batch.CursorPrefix), name)
	case !e.ByValue && now.offset != e.Offset:
		return &Conflict{e.Key, e.Offset, now.offset, fmt.Sprintf("key %.200q of table %s is %s, and the write expects it %s; read it again",
			e.Key, name, describe(now.offset), describe(e.Offset))}
	}
	return nil
}

// verifyUnwritten also fails if the log may have lost the record that it looks for.
func (c *checker) verifyUnwritten(key string, end int64) error {
	latest, err := c.state.Latest(key)
	if err != nil {
		return err
	}
	written := c.keys[key] != nil || latest.Kind != 0 && latest.Offset >= end
	if written || c.state.Start() > end || c.state.Set.Meta.Cleaning.MayMissDelete(end) {
		got := int64(-1)
		if p := c.keys[key]; p != nil {
			got = p.offset
		} else if latest.Kind.HasValue() {
			got = latest.Offset
		}
		return &Conflict{key, -1, got, fmt.Sprintf("key %.200q of table %s may have been written since offset %d; read it again",
			key, c.state.Name(), end)}
	}
	return nil
}

func describe(offset int64) string {
	if offset == -1 {
		return "absent"
	}
	return fmt.Sprint("at offset ", offset)
}
