package store_test

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func TestSlogGetsLinesWithTheirLevelAndTable(t *testing.T) {
	var out bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelWarn}))
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{Slog: logger})
	r.putAt("old", "v", r.now().Add(-2*time.Hour))
	require.NoError(t, r.db.Close())
	require.Regexp(t, `^time=\S+ level=WARN msg="a record's time is already past.* table=t-0 offset=0 .*\n$`, out.String())

	_, err := store.Open(t.TempDir(), &store.Options{Slog: logger, Logger: hclog.NewNullLogger()})
	require.ErrorIs(t, err, store.ErrInvalid)
}

func TestIgnoreRemovedDeletesPassesAnExpiredErasureButNotATrim(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true, TombstoneRetention: time.Second}, store.Options{})
	r.put("first", "v")
	r.wait(time.Second)
	then := r.now()
	r.put("erased", "v")
	r.put("second", "v")
	r.write(func(b *store.Batch) { b.Erase("erased") })
	r.put("third", "v")
	for range 3 {
		r.compact()
		r.wait(time.Minute)
	}
	keysFrom := func(from store.Position) (keys []string, _ error) {
		for e, err := range r.SubscribeWith(background, store.SubscribeOptions{From: from, IgnoreRemovedDeletes: true}) {
			if err != nil || e.Kind == store.KindCaughtUp {
				return keys, err
			}
			keys = append(keys, e.Key)
		}
		return keys, nil
	}
	for _, from := range []store.Position{store.AtOffset(1), store.AtOffset(2), store.AtTime(then)} {
		if from == store.AtOffset(2) {
			_, err := untilCaughtUp(r.Table, "", from)
			require.ErrorIs(t, err, store.ErrGap)
			require.ErrorContains(t, err, "IgnoreRemovedDeletes")
		}
		keys, err := keysFrom(from)
		require.NoError(t, err)
		require.Equal(t, []string{"second", "third"}, keys)
	}
	require.NoError(t, r.TrimBefore(background, 3))
	_, err := keysFrom(store.AtOffset(2))
	require.ErrorIs(t, err, store.ErrGap)
}
