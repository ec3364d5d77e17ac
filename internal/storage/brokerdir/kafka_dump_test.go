//go:build kafka

package brokerdir_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/internal/tools/dump"
)

func TestKafkaDumpsWhatWeDo(t *testing.T) {
	seed := testutil.Seed(t)
	w := newTwins(t, config{"segment.bytes": "4000", "index.interval.bytes": "500"})
	running := newTopic(t, config{"segment.bytes": "4000", "index.interval.bytes": "500", "message.timestamp.type": "LogAppendTime"})
	load := newWorkload(seed, time.Minute)
	for range 30 {
		running.produce(load.batch(t))
	}
	w.writeCompacted(load)

	// A copy stands still, and has the padded indexes of a running broker.
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "running"), os.DirFS(running.dir)))
	require.NoError(t, os.CopyFS(filepath.Join(dir, "ours"), os.DirFS(w.ourSegments())))
	write := func(name string, data ...[]byte) string {
		path := filepath.Join(dir, name, segmentName(0, ".log"))
		require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, slices.Concat(data...), 0o600))
		return path
	}
	whole := binaryBatch(t, load.Rand)
	flipped := slices.Clone(whole)
	flipped[batch.FrameSize-1]++
	write("binary", whole)
	write("zstd in pieces", batchInPieces(t))
	write("control", controlBatches(t)...)
	write("few zeros", whole, make([]byte, 9))
	damaged := []string{write("cut", whole[:len(whole)-1]), write("cut header", whole[:30]), write("flipped", flipped)}
	requireSameDump(t, dir, damaged...)
}

func batchInPieces(t *testing.T) []byte {
	var w batch.Builder
	w.Reset(0, batch.Zstd)
	for i := range int64(2000) {
		w.Add(&batch.Record{Offset: i, Time: 1000, Key: fmt.Append(nil, "order/", i), Value: fmt.Appendf(nil, `{"total":%d}`, i*i)})
	}
	b, err := w.Finish()
	require.NoError(t, err)
	require.NotNil(t, batch.Piece(func(at, n int64) ([]byte, error) { return b[at : at+n], nil }, 1))
	return b
}

func TestKafkaDumpsOlderBrokersFilesAsWeDo(t *testing.T) {
	requireSameDump(t, sample(t, "kafka-real"))
}

// requireSameDump compares the two tools on the files of every partition in dir.
func requireSameDump(t *testing.T, dir string, damaged ...string) {
	var paths []string
	for _, pattern := range []string{"*/*.log", "*/*index"} {
		found, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		paths = append(paths, found...)
	}
	require.NotEmpty(t, paths)
	var ours strings.Builder
	d := dump.Dumper{FS: vfs.System().FS, Out: &ours, Records: true}
	for _, path := range paths {
		if err := d.File(t.Context(), path); slices.Contains(damaged, path) {
			require.ErrorIs(t, err, errs.ErrCorrupt)
		} else {
			require.NoError(t, err)
		}
	}
	theirs := strings.Split(kafkatest.Run(t, "", kafkatest.Dump, "--print-data-log", "--files", strings.Join(paths, ",")), "\n")
	lines := strings.Split(ours.String(), "\n")
	for i := range min(len(theirs), len(lines)) {
		require.Equal(t, theirs[i], lines[i], "line %d", i+1)
	}
	require.Len(t, lines, len(theirs))
}

// binaryBatch has every way in which UTF-8 can be broken, and sequence numbers that wrap around.
func binaryBatch(t *testing.T, random *rand.Rand) batch.Batch {
	const edges = "a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
	text := func() []byte {
		data := make([]byte, random.IntN(7))
		for i := range data {
			data[i] = edges[random.IntN(len(edges))]
		}
		return data
	}
	var records []batch.Record
	for i := range int64(3000) {
		records = append(records, batch.Record{Offset: i, Key: text(), Value: text(), Headers: batch.Headers(nil).Add(string(text()), nil)})
	}
	b := build(t, 0, records...)
	b.Rebrand(batch.Producer{ID: 7, Sequence: math.MaxInt32 - 5}, false)
	return b
}

// controlBatches has one record of each type that a metadata log can hold, and one of no known type.
func controlBatches(t *testing.T) (batches [][]byte) {
	const version0, version1, noTags, one, two = "\x00\x00", "\x00\x01", "\x00", "\x02", "\x03"
	const node, directory = "\x00\x00\x00\x09", "0123456789\xfb\xff\xfe\xfd\xfc\xfa"
	endpoint := string(kbin.AppendCompactString(kbin.AppendCompactString(nil, "CONTROLLER"), "localhost")) + "\xfa\x00" + noTags
	voter := node + directory + two + endpoint + endpoint + version0 + version1 + noTags + noTags
	for i, r := range []struct {
		kind  byte
		value string
	}{
		{2, version0 + node + two + node + noTags + node + noTags + one + node + noTags + noTags},
		{3, version0 + "\x00\x00\x00\x00\x00\x00\x01\x00" + noTags},
		{4, version0 + noTags},
		{5, version0 + version1 + noTags},
		{6, version0 + two + voter + voter + noTags},
		{99, ""},
	} {
		batches = append(batches, control(t, int64(i), batch.NoProducer, r.kind, r.value))
	}
	return batches
}
