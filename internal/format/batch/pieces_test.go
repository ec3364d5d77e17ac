package batch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

func TestEachPieceOfAZstdBatchDecodesAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	values := map[string]func(i int) []byte{
		"text": func(i int) []byte {
			return fmt.Appendf(nil, `{"id":%d,"state":"paid","total":%d}`, i, random.IntN(1000))
		},
		"noise": func(int) []byte { return be.AppendUint64(be.AppendUint64(nil, random.Uint64()), random.Uint64()) },
		"zeros": func(i int) []byte { return make([]byte, 1+3*PieceBytes*(1-min(i%500, 1))) },
	}
	for name, value := range values {
		var w Builder
		w.Reset(0, Zstd)
		for i := range 3000 {
			w.Add(&Record{Offset: int64(i), Key: fmt.Append(nil, i), Value: value(i)})
		}
		want := slices.Clone(w.buf[HeaderSize:])
		b, err := w.Finish()
		require.NoError(t, err)
		whole, err := b.Payload(nil)
		require.NoError(t, err)
		require.Equal(t, want, whole, name)

		var joined []byte
		for n := int64(0); n*PieceBytes < int64(len(want))+PieceBytes; n++ {
			joined = append(joined, Piece(sliceOf(b), n)...)
		}
		require.Equal(t, want, joined, name)
	}
}

func TestABatchOfFewRecordsHasNoPieces(t *testing.T) {
	var w Builder
	w.Reset(0, Zstd)
	w.Add(&Record{Key: []byte("k"), Value: make([]byte, 10*PieceBytes)})
	b, err := w.Finish()
	require.NoError(t, err)
	require.Nil(t, Piece(sliceOf(b), 0))
}

func sliceOf(b Batch) func(position, n int64) ([]byte, error) {
	return func(position, n int64) ([]byte, error) {
		if position+n > int64(len(b)) {
			return nil, ErrShort
		}
		return b[position : position+n], nil
	}
}
