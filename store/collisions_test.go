package store_test

import (
	"encoding/binary"
	"encoding/hex"
	"math/big"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// collidingKeys returns n keys with one xxhash. What is added to the first word shifts its lane by
// a known amount, which the same lane's next word takes away again.
func collidingKeys(n int) (keys []string) {
	const prime1, prime2 uint64 = 11400714785074694791, 14029467366897019727
	inverse := new(big.Int).ModInverse(new(big.Int).SetUint64(prime2), new(big.Int).Lsh(big.NewInt(1), 64)).Uint64()
	for k := range uint64(n) {
		key := make([]byte, 64)
		binary.LittleEndian.PutUint64(key, k<<33*inverse)
		binary.LittleEndian.PutUint64(key[32:], -k*prime1*inverse)
		keys = append(keys, string(key))
	}
	return keys
}

// overwriteAndFind takes keys through the deltas, the offset map and the snapshot.
func overwriteAndFind(t require.TestingT, table *store.Table, keys []string) {
	for _, prefix := range []string{"old", ""} {
		var b store.Batch
		for i, key := range keys {
			b.Put(key, []byte(prefix+strconv.Itoa(i)))
		}
		_, err := table.Write(background, &b)
		require.NoError(t, err)
	}
	for range 2 {
		for i, key := range keys {
			if r, err := table.Get(key); err != nil || string(r.Value) != strconv.Itoa(i) {
				require.Failf(t, "a key lost its value", "key %d: %q, %v", i, r.Value, err)
			}
		}
		require.NoError(t, table.Compact(background))
	}
	require.EqualValues(t, len(keys), table.Stats().Records)
	require.EqualValues(t, len(keys), table.Stats().Keys)
}

func TestKnownCollisionsKeepTheirOwnValues(t *testing.T) {
	data, err := os.ReadFile(testutil.SharedData(t, "xxhash-collisions.tsv"))
	require.NoError(t, err)
	var keys []string
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		key, err := hex.DecodeString(strings.Fields(line)[2])
		require.NoError(t, err)
		keys = append(keys, string(key))
	}
	require.Len(t, keys, 16)
	overwriteAndFind(t, newRig(t, store.Config{}, store.Options{}).Table, keys)
}

func TestFiftyThousandKeysOfOneHashKeepTheirOwnValues(t *testing.T) {
	keys := collidingKeys(50_001)
	require.Equal(t, xxhash.Sum64String(keys[0]), xxhash.Sum64String(keys[50_000]))
	_, table, _ := onRealDisk(t, nil, nil)
	overwriteAndFind(t, table, keys[:50_000])
	_, err := table.Get(keys[50_000])
	require.ErrorIs(t, err, store.ErrNotFound)
}

func BenchmarkCollisions(b *testing.B) {
	colliding := collidingKeys(50_000)
	var ordinary []string
	for _, key := range colliding {
		ordinary = append(ordinary, key[:32]+strings.Repeat("x", 32))
	}
	for name, keys := range map[string][]string{"colliding": colliding, "ordinary": ordinary} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, table, _ := onRealDisk(b, nil, nil)
				overwriteAndFind(b, table, keys)
			}
		})
	}
}
