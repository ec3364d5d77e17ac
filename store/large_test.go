package store_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// A large batch is read for the index while it is being synced. These sizes lie around the limits of that.
func TestLargeBatchesAreIndexedLikeSmallOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, codec := range []string{"none", "snappy"} {
		r := newRig(t, store.Config{Compression: codec, SegmentBytes: 128 << 10}, store.Options{})
		want, offsets, next := map[string]string{}, map[string][]int64{}, int64(0)
		snapshotted := make(chan error, 1)
		for i, size := range []int{127, 128, 128, 1, 129, 160, 4096, 4097, 1000, 1000} {
			if i == 8 { // The key index is frozen between the reading and the adding.
				r.process.Intercept(func(op simfs.Op) simfs.Fault {
					if op.Kind == simfs.OpSync {
						r.process.Intercept(nil)
						before := r.engine().States().Last()
						go func() { snapshotted <- r.engine().SaveIndex() }()
						soon(t, "the index is frozen", func() bool { return r.engine().States().Last() != before })
					}
					return simfs.Proceed
				})
			}
			r.write(func(b *store.Batch) {
				for range size {
					key := fmt.Sprint(random.IntN(300))
					switch delete(want, key); random.IntN(20) {
					case 0:
						b.Erase(key)
						offsets[key] = nil
					case 1:
						b.Delete(key)
					default:
						want[key] = fmt.Sprint(next)
						b.Put(key, []byte(want[key]))
					}
					offsets[key], next = append(offsets[key], next), next+1
				}
			})
			require.Equal(t, want, r.state(), "%s, batch %d", codec, i)
		}
		require.NoError(t, <-snapshotted)
		require.Len(t, r.offsets(), versionsIn(offsets), "a subscriber skips what is erased")
		for key, written := range offsets {
			var indexed []int64
			for _, record := range recordsOf(t, r.History(key, 0)) {
				indexed = append(indexed, record.Offset)
			}
			require.Equal(t, written, indexed, key)
		}
	}
}

func TestALargeBatchWhoseSyncFailsIsNotSeen(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("0", "before")
	r.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpSync {
			return simfs.Fail
		}
		return simfs.Proceed
	})
	var b store.Batch
	for i := range 1000 {
		b.Put(fmt.Sprint(i), []byte("in doubt"))
	}
	_, err := r.Write(background, &b)
	r.process.Intercept(nil)
	require.ErrorIs(t, err, store.ErrOutcomeUnknown)
	require.Equal(t, map[string]string{"0": "before"}, r.state())
	require.EqualValues(t, 1, r.Stats().Keys)
}

func versionsIn(offsets map[string][]int64) (n int) {
	for _, written := range offsets {
		n += len(written)
	}
	return n
}
