package keyindex

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

func TestNumbersOfEveryWidthComeBackFromTheirColumn(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for bits := range 65 {
		for _, count := range []int{1, 2, 7, 8, 9, blockEntries} {
			numbers, least := make([]uint64, count), rng.Uint64()>>bits>>1
			for i := range numbers {
				numbers[i] = least + rng.Uint64()>>(64-bits)
			}
			const before = "anything"
			c := columnOf(numbers)
			data := c.appendNumbers([]byte(before), numbers)
			require.Len(t, data, len(before)+(count*int(c.width)+7)/8)

			c.start = 8 * uint(len(before))
			got, singly := make([]uint64, count), append([]byte(before), make([]byte, len(data)-len(before))...)
			c.unpack(data, got)
			require.Equal(t, numbers, got)
			for i, n := range numbers {
				require.Equal(t, n, c.at(data, i))
				putBitsBefore(singly, c.start+uint(i+1)*c.width, c.width, n-c.least)
			}
			require.Equal(t, data, singly)
		}
	}
}
