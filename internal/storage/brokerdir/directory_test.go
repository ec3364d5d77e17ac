package brokerdir_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func TestOnlyTopicsAreListed(t *testing.T) {
	d := newDisk(t)
	d.segment(0, plain(t, 0, "k=v"))
	for _, name := range []string{"a-0.1f-delete", "b-0.1f-stray", "c-0.1f-future", "remote-log-index-cache", "__cluster_metadata-0"} {
		require.NoError(t, os.CopyFS(filepath.Join(d.root, name), os.DirFS(d.path(""))))
	}
	require.NoError(t, os.Mkdir(filepath.Join(d.root, "notes-2025"), 0o700))
	s := openReadOnly(t, d.root)
	tables, err := s.Tables()
	require.NoError(t, err)
	require.Equal(t, []store.TableInfo{{Name: "topic", Partitions: []int{0}}}, tables)
	require.Equal(t, state{"k": "v"}, stateOf(t, openPartition(t, s, "__cluster_metadata", 0)))
}

func TestSegmentsInADirectoryOfAnotherNameAreExplained(t *testing.T) {
	d := newDisk(t)
	d.replace(filepath.Join("..", segmentName(0, ".log")), plain(t, 0, "k=v"))
	_, err := store.Open(d.root, &store.Options{ReadOnly: true})
	require.ErrorContains(t, err, "name it TOPIC-NUMBER")
}

func TestBackupOfSegmentsWithNothingCommitted(t *testing.T) {
	d := newDisk(t)
	d.segment(0, inTransaction(7, plain(t, 0, "a=aborted")), marker(t, 1, 7, abort))
	d.segment(2, plain(t, 2, "b=1"), inTransaction(7, plain(t, 3, "b=open")))
	d.segment(4, plain(t, 4, "c=1"))
	dir := t.TempDir()
	require.NoError(t, openReadOnly(t, d.root).Backup(t.Context(), dir))
	require.Equal(t, allRecords(t, d.open()), allRecords(t, openPartition(t, openReadOnly(t, dir), "topic", 0)))
	require.Equal(t, []int64{2}, offsetsOf(allRecords(t, d.open())))
}

func TestHalfDoneSwaps(t *testing.T) {
	original, cleaned := []int64{0, 1, 2, 3, 4}, []int64{1, 3, 4}
	for name, c := range map[string]struct {
		unfinished string
		removed    []int64
		want       []int64
	}{
		"committed":                 {want: cleaned},
		"first input removed":       {removed: []int64{0}, want: cleaned},
		"both inputs removed":       {removed: []int64{0, 2}, want: cleaned},
		"its index is unfinished":   {unfinished: segmentName(0, ".index.cleaned"), want: original},
		"a later one is unfinished": {unfinished: segmentName(4, ".log.cleaned"), want: cleaned},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			d.segment(0, plain(t, 0, "a=1"), plain(t, 1, "b=1"))
			d.segment(2, plain(t, 2, "a=2"), plain(t, 3, "a=3"))
			d.segment(4, plain(t, 4, "c=1"))
			d.replace(segmentName(0, ".log.swap"), plain(t, 1, "b=1"), plain(t, 3, "a=3"))
			if c.unfinished != "" {
				d.replace(c.unfinished)
			}
			for _, base := range c.removed {
				d.remove(base)
			}
			require.Equal(t, c.want, offsetsOf(allRecords(t, d.open())))
		})
	}
}

func TestAnUnfinishedAppendIsNoDamage(t *testing.T) {
	first, second := plain(t, 0, "a=1"), plain(t, 1, "b=2", "c=3")
	for _, preallocated := range []int{0, 1000} {
		d := newDisk(t)
		d.segment(0, first, make([]byte, preallocated))
		follower := d.open()
		for n := range len(second) - 1 { // The last byte is a zero.
			d.writeAt(0, len(first), second[:n])
			require.Equal(t, state{"a": "1"}, stateOf(t, follower), "%d bytes", n)
			require.Equal(t, state{"a": "1"}, stateOf(t, d.open()), "%d bytes", n)
		}
		d.writeAt(0, len(first), second)
		require.Equal(t, state{"a": "1", "b": "2", "c": "3"}, stateOf(t, follower))
	}
}

func TestAFlippedBitNeverShortensTheLog(t *testing.T) {
	const atLength, atLeaderEpoch, atMagic = 8, 12, 16
	batches := [][]byte{plain(t, 0, "a=1"), plain(t, 1, "b=2"), plain(t, 2, "c=3")}
	d := newDisk(t)
	for i := range len(slices.Concat(batches...)) {
		// Kafka keeps no checksum of a batch's base offset or leader epoch.
		if at := i % len(batches[0]); at < atLength || at >= atLeaderEpoch && at < atMagic {
			continue
		}
		for _, bit := range []byte{0x01, 0x02, 0x80} {
			data := slices.Concat(batches...)
			data[i] ^= bit
			d.segment(0, data)
			s, err := store.Open(d.root, &store.Options{ReadOnly: true})
			require.NoError(t, err)
			_, err = s.Table("topic", nil)
			require.Error(t, err, "byte %d, bit %#x", i, bit)
			require.NoError(t, s.Close())
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	first, second := plain(t, 0, "a=1"), plain(t, 1, "b=2")
	for want, damage := range map[string]func(disk){
		"cut short":               func(d disk) { d.segment(0, first, second[:65]); d.segment(2) },
		"synced through offset 1": func(d disk) { d.segment(0, first); d.checkpoint("recovery-point", 2) },
		"goes on to offset 1":     func(d disk) { d.segment(0, first, second); d.segment(1, second) },
		"where 2 is due":          func(d disk) { d.segment(0, second, first) },
		"its size is 12":          func(d disk) { d.segment(0, first, make([]byte, 512), second) },
		"no checkpoint":           func(d disk) { d.segment(0, first); d.replace("../log-start-offset-checkpoint", []byte("0\n2\n")) },
	} {
		d := newDisk(t)
		damage(d)
		_, err := d.tryOpen()
		require.ErrorIs(t, err, store.ErrCorrupt, want)
		require.ErrorContains(t, err, want)
	}
}

func TestEmptyCheckpointsSayNothing(t *testing.T) {
	d := newDisk(t)
	d.segment(7, plain(t, 7, "a=1"))
	for _, kind := range []string{"log-start", "recovery-point", "cleaner"} {
		d.replace("../" + kind + "-offset-checkpoint")
	}
	require.EqualValues(t, 7, d.open().Stats().StartOffset)
}
