package keyindex

import (
	"cmp"
	"math/bits"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

// syncStep keeps the dirty pages few, since a writer's own sync waits behind them on the disk.
const syncStep = 4 << 20

// Output says where a new run goes.
type Output struct {
	Env vfs.Env
	// Dir is the log's directory. For a scratch run, "" is the system's place for temporary files.
	Dir string
	// ID is the new run's, unless Scratch gives it no name.
	ID      uint64
	Scratch bool
	// InMemory keeps a scratch run on the heap.
	InMemory bool
	// RecountUpTo is the most entries of an index whose live keys a save may leave for a Counter to count.
	RecountUpTo int64
}

// write makes a run of the versions that fill adds. Its file appears whole or not at all.
func (o Output) write(h Header, fill func(*runWriter) error) (*Run, error) {
	h.ID = o.ID
	path := filepath.Join(o.Dir, RunName(o.ID))
	f, err := o.create(path)
	if err != nil {
		return nil, err
	}
	w := &runWriter{Header: h, file: f, sync: !o.Scratch, loadPercent: loosePercent, buf: make([]byte, headerBytes)}
	defer w.abandon()
	if !o.Scratch {
		defer func() {
			w.abandon()
			_ = vfs.Discard(o.Env.FS, path+vfs.TempSuffix) // Prune tries again.
		}()
	}
	if err := cmp.Or(fill(w), w.err); err != nil {
		return nil, err
	}
	if err := w.finish(); err != nil {
		return nil, err
	}
	w.file = nil
	if o.Scratch {
		return readRun(f)
	}
	if err := f.Close(); err != nil {
		return nil, err
	}
	if err := o.Env.FS.Rename(path+vfs.TempSuffix, path); err != nil {
		return nil, err
	}
	return Open(o.Env.FS, path)
}

func (o Output) create(path string) (vfs.File, error) {
	switch {
	case o.InMemory:
		return new(vfs.MemoryFile), nil
	case o.Scratch:
		return o.Env.FS.Scratch(o.Dir)
	}
	return o.Env.FS.Create(path + vfs.TempSuffix)
}

// runWriter encodes versions that come by key, and then by offset.
type runWriter struct {
	Header
	file        vfs.File
	sync        bool
	loadPercent int64
	err         error

	buf             []byte // the end of the file
	flushed, synced int64

	last   []byte // the last key
	block  openBlock
	blocks int64

	// These are of the shard that is being written.
	low    string
	fences []byte
	keys   []hashed
	table  []byte
	shards []shard
}

// openBlock is the versions that the next block will have.
type openBlock struct {
	fields   blockFields
	count    int
	keys     []byte // what each key does not share with the one before
	fullAt   int    // The first key does not count, or each version of a long key would repeat that.
	keyBytes int    // of the keys, once they are decoded
}

func (w *runWriter) position() int64 { return w.flushed + int64(len(w.buf)) }

func (w *runWriter) add(key []byte, offset int64, kind Kind) {
	b, shared := &w.block, commonPrefix(w.last, key)
	again := w.Entries > 0 && shared == len(key) && shared == len(w.last)
	if !again && len(w.keys) == shardKeys {
		w.finishShard()
		w.low = string(key[:shared+1])
	}
	if b.count > 0 && (len(b.keys) >= b.fullAt || b.count == blockEntries || !again && b.keyBytes >= maxBlockKeyBytes) {
		w.finishBlock()
	}
	w.noteLast(key, offset, again)
	if b.count == 0 {
		shared, b.fullAt = 0, len(key)+blockBytes
	}
	if !again || b.count == 0 {
		b.keys, b.keyBytes, w.last = append(b.keys, key[shared:]...), b.keyBytes+len(key), append(w.last[:0], key...)
	}
	f, i := &b.fields, b.count
	f[sharedColumn][i], f[lengthColumn][i] = uint64(shared), uint64(len(key))
	f[offsetColumn][i], f[kindColumn][i] = uint64(offset), uint64(kind)
	b.count++
	w.Entries++
}

// noteLast gives the key its offset in the shard's hash table.
//
// A derived key's offset is that of an older record of a user's key, which would confirm a wrong Guess if the two
// had one fingerprint. So it gets the run's end, where only a later layer can have a record.
func (w *runWriter) noteLast(key []byte, offset int64, again bool) {
	if isDerived(key) {
		offset = w.End
	}
	if again {
		w.keys[len(w.keys)-1].offset = offset
	} else {
		w.keys = append(w.keys, hashed{xxhash.Sum64(key), offset})
	}
}

func commonPrefix(a, b []byte) (n int) {
	for ; n+8 <= len(a) && n+8 <= len(b); n += 8 {
		if differing := le.Uint64(a[n:]) ^ le.Uint64(b[n:]); differing != 0 {
			return n + bits.TrailingZeros64(differing)/8
		}
	}
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func (w *runWriter) finishBlock() {
	b, start := &w.block, len(w.buf)
	w.fences = le.AppendUint64(w.fences, uint64(w.position()))
	w.buf = appendBlock(w.buf, &b.fields, b.count, b.keys)
	w.buf = le.AppendUint32(w.buf, w.sum(w.buf[start:], -w.blocks))
	b.count, b.keys, b.keyBytes = 0, b.keys[:0], 0
	w.blocks++
	w.spill()
}

func (w *runWriter) finishShard() {
	w.finishBlock()
	count := int64(len(w.fences) / 8)
	s := shard{Low: w.low, High: string(shorten(w.last)), FirstBlock: w.blocks - count, Blocks: count, FencesAt: w.position()}
	w.buf = le.AppendUint64(append(w.buf, w.fences...), uint64(s.FencesAt))
	w.buf = append(w.buf, make([]byte, -w.position()&(bucketBytes-1))...)
	s.BucketsAt = w.position()
	w.table = w.buildBuckets(&s, w.keys, w.loadPercent, w.table)
	for part := range slices.Chunk(w.table, 64<<10) {
		w.buf = append(w.buf, part...)
		w.spill()
	}
	w.shards, w.fences, w.keys = append(w.shards, s), w.fences[:0], w.keys[:0]
}

// spill writes whole huge pages.
func (w *runWriter) spill() {
	n := len(w.buf) - len(w.buf)%vfs.HugePage
	if n == 0 {
		return
	}
	w.writeAt(w.buf[:n], w.flushed)
	w.buf, w.flushed = w.buf[:copy(w.buf, w.buf[n:])], w.flushed+int64(n)
	if w.sync && w.err == nil && w.flushed-w.synced >= syncStep {
		w.err, w.synced = w.file.Sync(), w.flushed
	}
}

func (w *runWriter) writeAt(data []byte, position int64) {
	if w.err == nil {
		_, w.err = w.file.WriteAt(data, position)
	}
}

func (w *runWriter) finish() error {
	if len(w.keys) > 0 {
		w.finishShard()
	}
	w.DirectoryAt = w.position()
	directory, err := envelope.Marshal(directoryKind, &w.shards)
	if err != nil {
		return err
	}
	head, err := envelope.MarshalPadded(runKind, &w.Header, headerBytes)
	if err != nil {
		return err
	}
	if w.flushed == 0 {
		copy(w.buf, head)
	} else {
		w.writeAt(head, 0)
	}
	w.writeAt(append(w.buf, directory...), w.flushed)
	if w.err != nil || !w.sync {
		return w.err
	}
	return w.file.Sync()
}

func (w *runWriter) abandon() {
	if w.file != nil {
		_ = w.file.Close() // The contents are not wanted.
		w.file = nil
	}
}
