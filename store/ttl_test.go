package store_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
)

func (r *rig) expire() {
	require.NoError(r.t, r.engine().Step(table.JobExpire))
}

func TestAnExpiredKeyIsHiddenAtOnceAndDeletedOnce(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	for key, ttl := range map[string]time.Duration{"short": time.Second, "renewed": time.Second, "long": time.Hour} {
		_, err := r.PutFor(t.Context(), key, []byte("v"), ttl)
		require.NoError(t, err)
	}
	r.put("renewed", "v")
	before, err := r.View(store.Newest())
	require.NoError(t, err)
	r.wait(time.Second)

	want := map[string]string{"renewed": "v", "long": "v"}
	require.Equal(t, want, r.state())
	_, err = r.Get("short")
	require.ErrorIs(t, err, store.ErrNotFound)
	_, err = before.Get("short")
	require.NoError(t, errors.Join(err, before.Close()))
	r.write(func(b *store.Batch) { b.Expect("short", store.Absent) })

	r.expire()
	require.EqualValues(t, 5, r.Stats().EndOffset)
	for event, err := range r.Subscribe(t.Context(), "", store.AtOffset(4)) {
		require.NoError(t, err)
		require.True(t, event.Kind == store.KindDelete && event.Key == "short" && event.Expired && event.Headers == nil, "%+v", event)
		break
	}
	r.reopen()
	r.expire()
	require.EqualValues(t, 5, r.Stats().EndOffset)
	require.Equal(t, want, r.state())
}
