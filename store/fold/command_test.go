package fold_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func newUsers(events *store.Table) *fold.Aggregate[string] {
	return &fold.Aggregate[string]{Events: events, Apply: func(email *string, event store.Record) error {
		*email = string(event.Value)
		return nil
	}}
}

func register(email string, meanwhile func()) func(string, *store.Batch) ([]store.Record, error) {
	return func(old string, b *store.Batch) ([]store.Record, error) {
		if old == email {
			return nil, nil
		}
		meanwhile()
		b.Expect("email/"+email, store.Absent)
		b.Put("email/"+email, nil)
		return []store.Record{{Value: []byte(email)}}, nil
	}
}

func TestExecuteWithRetriesOnlyForItsOwnKey(t *testing.T) {
	for _, events := range []*store.Table{openTable(t, newStore(t), "events", history), newRemoteTable(t, *history)} {
		ctx, users := testContext(t), newUsers(events)
		// A rival runs the same command meanwhile, so both keys conflict. The second decision is to do nothing.
		email, offset, err := users.ExecuteWith(ctx, "ann", register("a@x", func() {
			_, _, err := users.ExecuteWith(ctx, "ann", register("a@x", func() {}))
			require.NoError(t, err)
		}))
		require.NoError(t, err)
		require.Equal(t, "a@x", email)
		require.EqualValues(t, 1, offset)

		_, _, err = users.ExecuteWith(ctx, "bob", register("a@x", func() {}))
		var conflict *store.ConflictError
		require.ErrorAs(t, err, &conflict)
		require.Equal(t, store.ConflictError{Key: "email/a@x", Want: store.Absent, Got: 0}, *conflict)

		_, _, err = users.ExecuteWith(ctx, "ann", func(_ string, b *store.Batch) ([]store.Record, error) {
			b.Expect("ann", 77) // No number of retries would make this hold.
			return []store.Record{{}}, nil
		})
		require.ErrorIs(t, err, store.ErrConflict)
		require.EqualValues(t, 2, events.Stats().Keys)

		_, _, err = users.ExecuteWith(ctx, "ann", func(_ string, b *store.Batch) ([]store.Record, error) {
			b.Put("no event", nil)
			return nil, nil
		})
		require.NoError(t, err)
		require.EqualValues(t, 3, events.Stats().Keys)
	}
}

func TestAggregatesRefuseEventsThatExpire(t *testing.T) {
	ctx, users := t.Context(), newUsers(openTable(t, newStore(t), "events", history))
	_, _, err := users.Execute(ctx, "ann", func(string) ([]store.Record, error) {
		return []store.Record{{Expires: time.Now().Add(time.Hour)}}, nil
	})
	require.ErrorIs(t, err, store.ErrInvalid)
	require.Zero(t, users.Events.Stats().EndOffset)

	_, err = users.Events.PutFor(ctx, "ann", nil, time.Hour)
	require.NoError(t, err)
	_, _, err = users.Load(ctx, "ann")
	require.ErrorIs(t, err, store.ErrInvalid)
	putKeys(t, users.Events, "ann")
	_, _, err = users.Load(ctx, "ann")
	require.NoError(t, err)
}
