package commit

import (
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// A Span is what a scan found in a range of keys. Two numbers tell whether another scan would find the
// same: a put leaves an offset above Newest, and without one, a delete or an expiry lowers the count.
type Span struct {
	From, To string // The range is [From, To), and an empty To leaves it open.
	Keys     int64  // So many keys had a value.
	Newest   int64  // This is the highest of their offsets, or -1.
}

// verifySpan reads the range's keys again, and so costs less than the scan did.
func (c *checker) verifySpan(want *Span) error {
	got := Span{From: want.From, To: want.To, Newest: -1}
	scanner := c.state.Scan(keyindex.Range{From: want.From, To: want.To}, c.state.Now())
	defer scanner.Close()
	for more := true; more && got.Newest <= want.Newest; {
		var page []keyindex.Listed
		var err error
		_, page, more, err = scanner.Keys()
		if err != nil {
			return err
		}
		for i := range page {
			got.Keys, got.Newest = got.Keys+1, max(got.Newest, page[i].Offset)
		}
	}
	if got != *want || c.written.anyIn(want) {
		return fmt.Errorf("%w: the keys of table %s from %.200q on have changed since they were scanned; scan them again",
			errs.ErrConflict, c.state.Name(), want.From)
	}
	return nil
}

// writtenKeys are the users' keys in the writes of a group that have been accepted. A nil one keeps none.
type writtenKeys struct {
	keys   []string
	sorted bool
}

func (w *writtenKeys) add(key []byte) {
	if w != nil && key != nil && !batch.Reserved(key) {
		w.keys, w.sorted = append(w.keys, string(key)), false
	}
}

func (w *writtenKeys) anyIn(s *Span) bool {
	if w == nil {
		return false
	}
	if !w.sorted {
		slices.Sort(w.keys)
		w.sorted = true
	}
	i, _ := slices.BinarySearch(w.keys, s.From)
	return i < len(w.keys) && (s.To == "" || w.keys[i] < s.To)
}
