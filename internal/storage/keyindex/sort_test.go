package keyindex

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

// The keys share long prefixes, are prefixes of one another, and end in the zeros that pad a head.
func TestAMemtablesKeysAreSortedWithIDsOfEveryWidth(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, count := range []int{1, 9, 255, 256, 3000, 70_000} {
		d, keys, known := NewMemtable(0, 0), []string{}, map[string]bool{}
		for len(keys) < count {
			key := []byte(strings.Repeat("\x00p"[rng.IntN(2):][:1], []int{0, 4, 5, 21}[rng.IntN(4)]))
			for range rng.IntN(14) {
				key = append(key, "\x00\x00a\xff"[rng.IntN(4)])
			}
			if !known[string(key)] {
				id, k := d.keys.next()
				k.bytes = d.arena.add(key)
				d.keys.len.Store(id)
				keys, known[string(key)] = append(keys, string(key)), true
			}
		}
		for _, from := range []int{0, rng.IntN(count)} {
			var got []string
			for _, id := range d.sorted(uint32(from), uint32(count)) {
				got = append(got, string(d.key(id)))
			}
			require.Equal(t, slices.Sorted(slices.Values(keys[from:])), got)
		}
	}
}
