package brokerdir_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/store"
)

func build(t testing.TB, base int64, records ...batch.Record) batch.Batch {
	var b batch.Builder
	b.Reset(base, batch.None)
	for i := range records {
		b.Add(&records[i])
	}
	finished, err := b.Finish()
	require.NoError(t, err)
	return finished
}

// plain returns a batch of changes, each "key=value", or a bare key for its tombstone. A record's
// time in milliseconds is its offset.
func plain(t testing.TB, base int64, changes ...string) batch.Batch {
	var records []batch.Record
	for i, change := range changes {
		key, value, put := strings.Cut(change, "=")
		r := batch.Record{Offset: base + int64(i), Time: base + int64(i), Key: []byte(key)}
		if put {
			r.Value = []byte(value)
		}
		records = append(records, r)
	}
	return build(t, base, records...)
}

func inTransaction(producer int64, b batch.Batch) batch.Batch {
	b.Rebrand(batch.Producer{ID: producer}, true)
	return b
}

func ledBy(epoch uint32, b batch.Batch) batch.Batch {
	const atLeaderEpoch = 12
	binary.BigEndian.PutUint32(b[atLeaderEpoch:], epoch)
	return b
}

func control(t testing.TB, offset int64, producer batch.Producer, kind byte, value string) batch.Batch {
	const controlBit = 0x20
	b := build(t, offset, batch.Record{Offset: offset, Key: []byte{0, 0, 0, kind}, Value: []byte(value)})
	b[batch.FrameSize+1] |= controlBit
	b.Rebrand(producer, producer != batch.NoProducer)
	return b
}

const (
	abort  = 0
	commit = 1
)

func marker(t testing.TB, offset, producer int64, kind byte) batch.Batch {
	return control(t, offset, batch.Producer{ID: producer}, kind, "\x00\x00\x00\x00\x00\x00")
}

// A disk is a broker's directory with the one partition topic-0, which a test changes as a broker would.
type disk struct {
	t    *testing.T
	root string
}

func newDisk(t *testing.T) disk {
	d := disk{t, t.TempDir()}
	require.NoError(t, os.Mkdir(d.path(""), 0o700))
	return d
}

func (d disk) path(name string) string { return filepath.Join(d.root, "topic-0", name) }

// replace puts a new file in the place of any that has the name.
func (d disk) replace(name string, parts ...[]byte) {
	temp := filepath.Join(d.root, "temp")
	require.NoError(d.t, os.WriteFile(temp, slices.Concat(parts...), 0o600))
	require.NoError(d.t, os.Rename(temp, d.path(name)))
}

func (d disk) segment(base int64, batches ...[]byte) {
	d.replace(segmentName(base, ".log"), batches...)
}

func (d disk) remove(base int64) { require.NoError(d.t, os.Remove(d.path(segmentName(base, ".log")))) }

// writeAt changes a segment in place.
func (d disk) writeAt(base int64, position int, parts ...[]byte) {
	f, err := os.OpenFile(d.path(segmentName(base, ".log")), os.O_WRONLY, 0)
	require.NoError(d.t, err)
	_, err = f.WriteAt(slices.Concat(parts...), int64(position))
	require.NoError(d.t, err)
	require.NoError(d.t, f.Close())
}

func (d disk) append(base int64, parts ...[]byte) {
	info, err := os.Stat(d.path(segmentName(base, ".log")))
	require.NoError(d.t, err)
	d.writeAt(base, int(info.Size()), parts...)
}

func (d disk) checkpoint(kind string, offset int64) {
	d.replace(filepath.Join("..", kind+"-offset-checkpoint"), fmt.Appendf(nil, "0\n2\nother 0 999\ntopic 0 %d\n", offset))
}

func (d disk) tryOpen() (*store.Table, error) { return openReadOnly(d.t, d.root).Table("topic", nil) }

func (d disk) open() *store.Table { return openPartition(d.t, openReadOnly(d.t, d.root), "topic", 0) }
