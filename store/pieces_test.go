package store_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestGetsInAZstdTableFindRecordsThatSpanPieces(t *testing.T) {
	r := newRig(t, store.Config{Compression: "zstd"}, store.Options{})
	random, want := rand.New(rand.NewPCG(testutil.Seed(t), 0)), map[string]string{}
	for range 2 {
		r.write(func(b *store.Batch) {
			for range 1500 {
				key := fmt.Sprint("k", random.IntN(2000))
				repeats := []int{random.IntN(40), 3000, 20_000}[max(random.IntN(400)-397, 0)]
				want[key] = strings.Repeat(key, repeats)
				b.Put(key, []byte(want[key]))
			}
		})
	}
	for range 2 {
		for key, value := range want {
			got, err := r.AppendValue(nil, key)
			require.NoError(t, err)
			require.Equal(t, value, string(got))
		}
		r.compact()
	}
}
