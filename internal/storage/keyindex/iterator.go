package keyindex

import (
	"bytes"
	"math"

	"github.com/foldlog/foldlog/internal/base/prefetch"
)

// Iterator visits an index's keys in byte order, deleted and expired ones too.
type Iterator struct {
	// Key is the current key. It may point into the snapshot's mapping.
	Key []byte

	snapshot   *Snapshot
	entry      entry  // the snapshot's next key; its count is 0 after the last
	inSnapshot bool   // entry is the current key's
	ahead      []byte // checked bytes of the snapshot that follow entry; may be empty
	memtables  []memtableCursor
	err        error
}

type memtableCursor struct {
	memtable *Memtable
	next     func() uint32 // the id of the next key in order, or 0
	id       uint32
	key      []byte
	current  bool
}

// Iterate returns an iterator that stands before the first key at or after from.
func (ix *Index) Iterate(from string) *Iterator {
	return ix.iterate(from, func(d *Memtable) func() uint32 {
		keys := d.ordered().Iter()
		more := keys.Seek(orderedKey{key: from})
		return func() (id uint32) {
			if more {
				id = keys.Item().id
				more = keys.Next()
			}
			return id
		}
	})
}

// iterateOnce is Iterate over every key, without building the trees that later scans would share.
func (ix *Index) iterateOnce() *Iterator {
	return ix.iterate("", func(d *Memtable) func() uint32 {
		keys := d.sorted(d.keys.len.Load())
		return func() (id uint32) {
			if len(keys) > lookahead {
				prefetch.Value(d.keys.at(keys[lookahead].id))
				d.prefetchKey(keys[lookahead/2].id)
			}
			if len(keys) > 0 {
				id, keys = keys[0].id, keys[1:]
			}
			return id
		}
	})
}

func (ix *Index) iterate(from string, ids func(*Memtable) func() uint32) *Iterator {
	it := &Iterator{snapshot: ix.Snapshot}
	if ix.Snapshot != nil {
		it.entry, it.err = ix.Snapshot.seek(from)
	}
	for _, d := range ix.Memtables {
		if d.keys.len.Load() > 0 {
			it.memtables = append(it.memtables, memtableCursor{memtable: d, next: ids(d), current: true})
		}
	}
	return it
}

// Next moves to the next key. When it returns false, check Err.
func (it *Iterator) Next() bool {
	if it.inSnapshot && it.err == nil {
		it.advance()
	}
	if it.err != nil {
		return false
	}
	found := it.entry.count > 0
	it.Key, it.inSnapshot = it.entry.key, found
	for i := range it.memtables {
		c := &it.memtables[i]
		if c.current {
			c.id = c.next()
			if c.id != 0 {
				c.key = c.memtable.key(c.id)
			}
		}
		c.current = false
		if c.id == 0 {
			continue
		}
		order := -1
		if found {
			order = bytes.Compare(c.key, it.Key)
		}
		if order < 0 {
			it.Key, it.inSnapshot, found = c.key, false, true
			for j := range i {
				it.memtables[j].current = false
			}
		}
		c.current = order <= 0
	}
	return found
}

// advance moves to the snapshot's next entry. Most lie in a block that was checked for the last.
func (it *Iterator) advance() {
	position := it.entry.end()
	if size := it.entry.decodeShort(it.ahead, position); size > 0 {
		it.ahead = it.ahead[size:]
		return
	}
	it.entry, it.err = it.snapshot.entryAt(position)
	it.ahead = nil
	if it.entry.count > 0 {
		it.ahead = it.snapshot.restOfBlock(it.entry.end())
	}
}

// Err is what stopped Next, if not the last key.
func (it *Iterator) Err() error { return it.err }

// Latest returns the current key's last version below end, or the zero Version.
func (it *Iterator) Latest(end int64) (Version, error) {
	for i := len(it.memtables) - 1; i >= 0; i-- {
		if c := &it.memtables[i]; c.current {
			if v := c.memtable.latest(c.id, end); v.Kind != 0 {
				return v, nil
			}
		}
	}
	if !it.inSnapshot {
		return Version{}, nil
	}
	return it.snapshot.latest(&it.entry, end)
}

// appendNewVersions appends the current key's versions in the memtables, oldest first.
func (it *Iterator) appendNewVersions(versions []Version) []Version {
	for i := range it.memtables {
		if c := &it.memtables[i]; c.current {
			versions = c.memtable.appendVersions(versions, c.id, 0, math.MaxInt64)
		}
	}
	return versions
}
