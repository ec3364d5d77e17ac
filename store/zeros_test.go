package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/store"
)

// The file of a fast writer of unsynced batches is extended by whole huge pages, where the disk has room for those.
func TestZerosAheadOfLargeBatchesCostNoRecordAndNoRoom(t *testing.T) {
	const valueBytes, segment = 100_000, "/db/t-0/00000000000000000000.log"
	r, written := newRig(t, store.Config{FlushInterval: time.Hour}, store.Options{}), 0
	put := func() error {
		_, err := r.Put(background, fmt.Sprint(written), make([]byte, valueBytes))
		if err == nil {
			written++
		}
		return err
	}
	for range 30 {
		require.NoError(t, put())
	}
	require.Len(t, r.disk.Files()[segment], 2*vfs.HugePage)

	r.disk.LimitFree(vfs.HugePage / 2)
	for put() == nil {
	}
	require.ErrorIs(t, put(), store.ErrNoSpace)
	require.Equal(t, 5*vfs.HugePage/2/valueBytes, written)

	r.disk.Unlimit()
	require.NoError(t, put())
	r.process.Kill()
	_ = r.db.Close() // Its process is dead.
	r.open(nil)
	require.Len(t, r.state(), written)
	require.EqualValues(t, written, r.Stats().EndOffset)
}
