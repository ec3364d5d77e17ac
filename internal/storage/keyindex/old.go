package keyindex

import (
	"bytes"
	"context"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/keysnapshot"
)

// OldFilePrefix starts the name of a format-1 table's index; a sequence number follows.
const OldFilePrefix = "foldlog.keys."

// oldSnapshot is such an index. It stands as the oldest run until a merge has replaced it, so that opening
// the table takes no longer than it did.
type oldSnapshot struct{ *keysnapshot.Snapshot }

func openOld(fsys vfs.FS, path string) (*Run, error) {
	s, err := keysnapshot.Open(fsys, path)
	if err != nil {
		return nil, err
	}
	r := &Run{old: &oldSnapshot{s}, Header: Header{
		CopyID: s.CopyID, Epoch: s.Epoch, From: s.Start, End: s.End, EndLink: xxhash.Sum64String(fmt.Sprint(s.Header)),
		Start: s.Start, Generation: s.Generation, KeyRemovals: -1, ErasureEnd: s.ErasureEnd, Live: s.Live, LiveStart: s.Start, Entries: s.Versions,
	}}
	r.live.Store(&liveCount{r.LiveStart, r.Live})
	return r, nil
}

func (s *oldSnapshot) version(v keysnapshot.Version) Version {
	return Version{v.Offset, v.Hint, Kind(v.Kind), s.Generation}
}

// erasure returns the key's erasure below end. The file has nothing from before one, so it can only come first.
func (s *oldSnapshot) erasure(key string, end int64) (Version, error) {
	first, _, err := s.Ends(key)
	if Kind(first.Kind) != Erasure || first.Offset >= end {
		return Version{}, err
	}
	return s.version(first), err
}

func (s *oldSnapshot) load(n int64, b *block) error {
	return s.ReadGroup(n, func(key []byte, v keysnapshot.Version) {
		e := blockEntry{offset: v.Offset, kind: Kind(v.Kind), start: uint32(len(b.keys))}
		if last := len(b.entries) - 1; last >= 0 && bytes.Equal(b.keyAt(last), key) {
			e.start = b.entries[last].start
		} else {
			b.keys = append(b.keys, key...)
		}
		e.end = uint32(len(b.keys))
		b.entries, b.hints = append(b.entries, e), append(b.hints, v.Hint)
	})
}

// deriveErasures returns a scratch run of the derived keys that the old file lacks.
func (r *Run) deriveErasures(ctx context.Context, out Output) (*Run, error) {
	out.Scratch = true
	return out.write(Header{From: r.From, End: r.End}, func(w *runWriter) error {
		var c cursor
		c.reset(r)
		for more := c.seek("", 0); more; more = c.move(false) {
			if v := c.version(); v.Kind == Erasure {
				w.add(append([]byte(erasurePrefix), c.key()...), v.Offset, v.Kind)
			}
			if c.i == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
		}
		return c.err
	})
}
