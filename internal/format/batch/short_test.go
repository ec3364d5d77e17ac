package batch

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

// tookShortcut fails unless decodeShort declines data, or reads it exactly as decode does.
func tookShortcut(t *testing.T, data []byte) bool {
	var short, full Record
	size, timeDelta, offsetDelta := decodeShort(data, &short)
	if size == 0 {
		require.Zero(t, short)
		return false
	}
	fullSize, fullTime, fullOffset := decode(data, &full)
	require.Equal(t, []int64{int64(fullSize), fullTime, fullOffset}, []int64{int64(size), timeDelta, offsetDelta}, "% x", data)
	require.Equal(t, full, short, "% x", data)
	return true
}

func encodeOne(r *Record) []byte {
	var b Builder
	b.Reset(0, None)
	b.SetDeleteHorizon(0) // which makes the record's time its delta
	b.Add(r)
	return b.buf[HeaderSize:]
}

func TestTheShortDecoderAgreesWithTheFullOne(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	edges := []int64{-1, 0, 1, 16, 63, 64, 100, 8000, 8191, 8192}
	edge := func() int64 { return edges[random.IntN(len(edges))] }
	field := func() []byte {
		if n := edge(); n >= 0 {
			return make([]byte, n)
		}
		return nil
	}
	taken := 0
	for range 20_000 {
		r := Record{Offset: edge(), Time: edge() * (1 - 2*random.Int64N(2)), Key: field(), Value: field()}
		if random.IntN(8) == 0 {
			r.Headers = r.Headers.Add("h", nil)
		}
		data := append(encodeOne(&r), make([]byte, random.IntN(20))...)
		if tookShortcut(t, data) {
			taken++
		}
		data[random.IntN(min(len(data), 30))] = byte(random.Uint32())
		tookShortcut(t, data)
		tookShortcut(t, data[:random.IntN(len(data))])
	}
	require.Greater(t, taken, 2000)
}

func FuzzShortDecoder(f *testing.F) {
	f.Add(encodeOne(&Record{Offset: 70, Time: -3, Key: []byte("key"), Value: make([]byte, 100)}))
	f.Fuzz(func(t *testing.T, data []byte) { tookShortcut(t, data) })
}

func TestAReservedKeyOrHeaderIsSuspectedWhereverItLies(t *testing.T) {
	short, long := Record{Key: []byte("k"), Value: make([]byte, 100)}, Record{Key: []byte("k"), Value: make([]byte, 10_000)}
	cursor, erasure := Record{Key: []byte(CursorPrefix + "c"), Value: []byte("v")}, Record{Key: []byte("k"), Headers: EraseHeaders}
	expiring := Record{Key: []byte("k"), Value: []byte("v"), Headers: Headers(nil).WithDeadline(1)}
	kinds := []Record{short, long, {Key: []byte("k")}, {Value: []byte("v")}, cursor, erasure, expiring}
	const plainKinds = 4
	for n := range len(kinds) * len(kinds) * len(kinds) {
		var w Builder
		w.Reset(0, None)
		reserved := false
		for offset, rest := int64(0), n; offset < 3; offset, rest = offset+1, rest/len(kinds) {
			r := kinds[rest%len(kinds)]
			r.Offset, reserved = offset, reserved || rest%len(kinds) >= plainKinds
			w.Add(&r)
		}
		b, err := w.Finish()
		require.NoError(t, err)
		require.Equal(t, reserved, b.MayHaveReserved(), "combination %d", n)
	}
}

func TestNextAloneTakesOnlyASinglePutAndAgreesWithNext(t *testing.T) {
	put := Record{Offset: 7, Time: 5, Key: []byte("key"), Value: make([]byte, 20)}
	second, cursor, tombstone, expiring := put, put, put, put
	second.Offset, cursor.Key, tombstone.Value, expiring.Headers = 8, []byte(CursorPrefix), nil, Headers(nil).WithDeadline(1)
	for i, records := range [][]Record{{put}, {}, {second}, {put, second}, {cursor}, {tombstone}, {expiring}} {
		var w Builder
		w.Reset(put.Offset, None)
		w.SetDeleteHorizon(9) // which gives the time a delta
		for _, r := range records {
			w.Add(&r)
		}
		b, err := w.Finish()
		require.NoError(t, err)
		var quick, plain Records
		quick.Reset(b)
		plain.Reset(b)
		alone := quick.NextAlone()
		require.Equal(t, i == 0, alone, "batch %d", i)
		for plain.Next() {
			require.True(t, alone || quick.Next())
			require.Equal(t, plain, quick)
			alone = false
		}
		require.False(t, quick.NextAlone() || quick.Next())
		require.NoError(t, quick.Err())
	}
}
