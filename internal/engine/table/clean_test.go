package table

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/storedir"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

func TestCompactErasesThoughAWriteBesideItIsNotYetPublished(t *testing.T) {
	disk := simfs.New(1)
	env := disk.Start().Env()
	require.NoError(t, partition.Create(env, "/", logmeta.New(env, settings.Settings{})))
	table, err := Open("/", Options{
		Env: env, Logger: hclog.NewNullLogger(), Cache: new(partition.Cache), Cleaner: cleaner.New(env.Clock, 1<<20, 1, 0),
		Reserve: storedir.NewReserve(env.FS, "/"), Wake: func(Job) {},
	})
	require.NoError(t, err)
	defer table.Close()
	encode := func(r batch.Record) batch.Batch {
		var b batch.Builder
		b.Reset(0, batch.None)
		b.Add(&r)
		encoded, err := b.Finish()
		require.NoError(t, err)
		return encoded
	}
	for _, r := range []batch.Record{{Key: []byte("k"), Value: []byte("secret")}, {Key: []byte("k"), Headers: batch.EraseHeaders}} {
		require.NoError(t, table.Write(t.Context(), &commit.Write{Batch: encode(r)}))
	}

	// This is a commit that is held up between its two halves.
	w, compacted := table.role.(local), make(chan error, 1)
	err = w.queue.Exclusive(func() error {
		entries := []partition.Entry{{Batch: encode(batch.Record{Key: []byte("other"), Value: []byte("v")})}}
		_, err := w.log.Append(entries)
		go func() { compacted <- table.Compact(t.Context()) }()
		time.Sleep(50 * time.Millisecond) // A Compact that does not wait is done by now.
		return errors.Join(err, w.publish(entries))
	})

	require.NoError(t, err)
	require.NoError(t, <-compacted)
	for name, data := range disk.Files() {
		require.NotContains(t, string(data), "secret", name)
	}
}
