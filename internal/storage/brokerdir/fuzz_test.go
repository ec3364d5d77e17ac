package brokerdir_test

import (
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/tools/dump"
	"github.com/foldlog/foldlog/store"
)

// resealed gives each whole batch a right checksum, so that a fuzzer gets past them.
func resealed(log []byte) []byte {
	log = slices.Clone(log)
	for rest := log; ; {
		header, err := batch.Peek(rest)
		if err != nil || header.Size() > int64(len(rest)) {
			return log
		}
		b := batch.First(rest)
		b.Rebrand(b.Producer(), b.Transactional())
		rest = rest[len(b):]
	}
}

// Whatever is in a broker's files, nothing panics, and a partition that opens is the fold of its log.
func FuzzBrokerFiles(f *testing.F) {
	f.Add([]byte(slices.Concat(
		plain(f, 0, "a=1", "b"), inTransaction(7, plain(f, 3, "a=2")), marker(f, 4, 7, abort), inTransaction(7, plain(f, 5, "c=3")),
		control(f, 6, batch.NoProducer, 6, "\x00\x00\x02"),
	)), []byte("\x00\x00\x00\x03\x00\x00\x00\x4e"), int64(1))
	f.Fuzz(func(t *testing.T, log, index []byte, start int64) {
		d := newDisk(t)
		d.segment(0, resealed(log))
		d.replace(segmentName(0, ".index"), index)
		d.replace(segmentName(0, ".timeindex"), index)
		d.checkpoint("log-start", start)
		dumper := dump.Dumper{FS: vfs.System().FS, Out: io.Discard, Records: true}
		for _, ext := range []string{".log", ".index", ".timeindex"} {
			if err := dumper.File(t.Context(), d.path(segmentName(0, ext))); err != nil {
				require.ErrorContains(t, err, segmentName(0, ext))
			}
		}
		if table, err := d.tryOpen(); err == nil {
			records, _, err := changes(table, store.Oldest())
			require.NoError(t, err)
			require.Equal(t, state{}.apply(records...), stateOf(t, table))
		}
	})
}
