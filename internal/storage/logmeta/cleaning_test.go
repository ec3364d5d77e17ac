package logmeta_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// The model is the list of all that was noted. A reader is warned exactly if some entry concerns it,
// whatever came later.
func TestMarksAnswerAsTheListOfAllNotesWould(t *testing.T) {
	const logEnd = 60
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for range 200 {
		var c logmeta.Cleaning
		var tombstones, overwrites, times, compacted, erased []int64
		for range 12 {
			end := 1 + random.Int64N(logEnd)
			switch random.IntN(6) {
			case 0:
				c.NoteTombstonesRemoved(end)
				tombstones = append(tombstones, end)
			case 1:
				c.AssumeTombstonesRemoved(end)
				tombstones = append(tombstones, end)
			case 2:
				ms := random.Int64N(logEnd) - logEnd/2 // Times before 1970 count too.
				c.NoteOverwritesRemoved(end, ms)
				overwrites, times = append(overwrites, end), append(times, ms)
			case 3:
				c.NoteCleaned(end, false)
				compacted, erased = append(compacted, end), append(erased, end)
			case 4:
				c.NoteCleaned(end, true)
				erased = append(erased, end)
			case 5:
				c.StartOver()
				compacted, erased = nil, nil
			}
			at := random.Int64N(logEnd)
			require.Equal(t, anyAbove(tombstones, at), c.MayMissDelete(at))
			require.False(t, c.MayMissDelete(c.DeleteFloor()), "a reader that starts now has missed nothing")
			require.Equal(t, !anyAbove(overwrites, at), c.CanViewAt(at, logEnd))
			require.Equal(t, !anyAbove(times, at-logEnd/2), c.CanViewAtTime(at-logEnd/2, 0))
			require.Equal(t, !anyAbove(compacted, at), c.IsDirty(at+1))
			require.Equal(t, !anyAbove(erased, at), c.ErasurePending(at+1))
		}
	}
}

func anyAbove(list []int64, n int64) bool { return len(list) > 0 && slices.Max(list) > n }

func TestTombstoneGoesOnlyAfterAllThatItCovers(t *testing.T) {
	var c logmeta.Cleaning
	c.NoteCleaned(10, false)
	c.NoteCleaned(20, true)
	assert.True(t, c.CanDropTombstone(5, 10, false))
	assert.False(t, c.CanDropTombstone(5, 11, false), "its batch was not compacted whole")
	assert.True(t, c.CanDropTombstone(15, 20, true))
	assert.False(t, c.CanDropTombstone(15, 21, true))
}

func TestTombstonesBelowAnAssumedRemovalWaitForTheMarkToRise(t *testing.T) {
	var c logmeta.Cleaning
	c.NoteCleaned(30, false)
	c.AssumeTombstonesRemoved(10)
	assert.False(t, c.CanDropTombstone(9, 10, false))
	assert.True(t, c.CanDropTombstone(10, 11, false))
	c.NoteTombstonesRemoved(11)
	assert.True(t, c.CanDropTombstone(9, 10, false))
}

func TestTrimmedErasureStaysPendingUntilAPassHasBeenThrough(t *testing.T) {
	var c logmeta.Cleaning
	require.True(t, c.ForgetsErasures(10))
	c.NoteErasuresTrimmed(10)
	assert.False(t, c.ForgetsErasures(10))
	assert.True(t, c.ErasurePending(c.ErasureEnd(0)))
	c.NoteCleaned(10, true)
	assert.False(t, c.ErasurePending(c.ErasureEnd(0)))
}

func TestMarksKeepTheirNamesOnTheDisk(t *testing.T) {
	stored := map[string]int64{
		"cleaned_end": 10, "erased_end": 20, "trimmed_erasure_end": 30, "removed_end": 15, "kept_end": 15, "shadow_end": 8, "shadow_time": 99,
		"tombstone_swaps": 1,
	}
	var want, got logmeta.Cleaning
	want.NoteCleaned(10, false)
	want.NoteCleaned(20, true)
	want.NoteErasuresTrimmed(30)
	want.NoteTombstonesRemoved(15)
	want.NoteOverwritesRemoved(8, 99)

	data, err := msgpack.Marshal(stored)
	require.NoError(t, err)
	require.NoError(t, msgpack.Unmarshal(data, &got))
	assert.Equal(t, want, got)

	data, err = msgpack.Marshal(want)
	require.NoError(t, err)
	var written map[string]int64
	require.NoError(t, msgpack.Unmarshal(data, &written))
	assert.Subset(t, written, stored)
}
