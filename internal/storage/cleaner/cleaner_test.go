package cleaner

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

func TestTheOffsetMapIsExactAndStaysWithinItsBound(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, limit := range []int64{300, 10_000, 1 << 20} {
		m, want := newOffsetMap(limit), map[string]int64{}
		for offset := int64(0); ; offset++ {
			key := fmt.Sprint(random.Int64N(limit))
			replaced, ok := m.put([]byte(key), tagOf([]byte(key)), offset)
			_, had := want[key]
			if require.Equal(t, had, replaced); !ok {
				require.EqualValues(t, -1, m.get([]byte(key)))
				break
			}
			want[key] = offset
		}
		taken := 8 * len(m.slots)
		for _, block := range m.blocks {
			taken += cap(block)
		}
		require.LessOrEqual(t, int64(taken), limit)
		require.Greater(t, int64(len(want)), limit/100)
		for key, offset := range want {
			require.Equal(t, offset, m.get([]byte(key)))
		}
	}
}

func TestAKeyLargerThanTheBoundIsStillMapped(t *testing.T) {
	m := newOffsetMap(1)
	_, ok := m.put(make([]byte, 100_000), tagOf(make([]byte, 100_000)), 7)
	require.True(t, ok)
	require.EqualValues(t, 7, m.get(make([]byte, 100_000)))
}

func TestDeadlinesGoFirstAndThenTheDirtiest(t *testing.T) {
	dirty, dirtier, overdue := Assessment{Ratio: 0.6}, Assessment{Ratio: 0.9}, Assessment{Ratio: 0.1, Overdue: true}
	require.True(t, dirtier.MoreUrgent(dirty))
	require.False(t, dirty.MoreUrgent(dirtier))
	require.True(t, overdue.MoreUrgent(dirtier))
	require.False(t, dirtier.MoreUrgent(overdue))
}

func TestHasAnyAgreesWithEachBit(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for range 5000 {
		var marks bitset
		for range random.IntN(4) {
			marks.set(random.Int64N(200))
		}
		from, end, want := random.Int64N(260), random.Int64N(260), false
		for i := from; i < end; i++ {
			want = want || marks.has(i)
		}
		require.Equal(t, want, marks.hasAny(from, end), "%b from %d to %d", marks, from, end)
	}
}
