package logmeta_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// The model of a log is the list of who wrote each offset. Logs branch as restored backups do.
func TestPositionHoldsExactlyInLogsThatShareItsPast(t *testing.T) {
	type branch struct {
		lineage logmeta.Lineage
		writers []uint64
	}
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	branches := []branch{{logmeta.Lineage{{ID: 1}}, []uint64{1, 1, 1}}}
	for id := uint64(2); id < 40; id++ {
		from := branches[random.IntN(len(branches))]
		// A copy may have been taken, or the power cut, at any point of the last epoch.
		first := from.lineage[len(from.lineage)-1].First
		end := first + random.Int64N(int64(len(from.writers))-first+1)
		branches = append(branches, branch{
			from.lineage.Extend(logmeta.Epoch{ID: id, First: end}, 0),
			slices.Concat(from.writers[:end], slices.Repeat([]uint64{id}, 1+random.IntN(4))),
		})
	}
	for _, read := range branches {
		for end := 1; end <= len(read.writers); end++ {
			epoch := read.lineage.At(int64(end))
			require.Equal(t, read.writers[end-1], epoch)
			for _, resumed := range branches {
				shared := end <= len(resumed.writers) && slices.Equal(read.writers[:end], resumed.writers[:end])
				require.Equal(t, shared, resumed.lineage.Holds(epoch, int64(end), int64(len(resumed.writers))))
			}
		}
	}
}
