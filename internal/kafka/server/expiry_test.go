package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/foldlog/foldlog/store"
)

func TestClientsGetAnExpiringValueAndItsTombstoneWithoutTheEnginesHeaders(t *testing.T) {
	n := startNode(t)
	for _, codec := range []string{"none", "zstd"} {
		apply(t, n.table(codec, &store.Config{Compression: codec}), func(b *store.Batch) {
			b.Add(store.Record{Key: "k", Value: []byte("v"), Expires: time.Now(), Headers: []store.Header{{Key: "own", Value: []byte("h")}}})
		})
		records := consume(t, n.address, codec, 2)
		require.Equal(t, []kgo.RecordHeader{{Key: "own", Value: []byte("h")}}, records[0].Headers)
		require.Nil(t, records[1].Value)
		require.Empty(t, records[1].Headers)
	}
}
