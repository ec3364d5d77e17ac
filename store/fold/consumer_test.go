package fold_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/cursor"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// inbox is the other side of a consumer. It refuses any call that has the key in refuse.
type inbox struct {
	mu       sync.Mutex
	keys     []string
	refuse   string
	refusals []time.Time
}

func (in *inbox) handle(_ context.Context, events []store.Event) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if slices.ContainsFunc(events, func(ev store.Event) bool { return ev.Key == in.refuse }) {
		in.refusals = append(in.refusals, time.Now())
		panic("no route")
	}
	for _, ev := range events {
		in.keys = append(in.keys, ev.Kind.String()+" "+ev.Key)
	}
	return nil
}

// after returns the keys that have come once a time has passed in the bubble, and sets the key to refuse.
func (in *inbox) after(d time.Duration, refuse string) []string {
	time.Sleep(d)
	synctest.Wait()
	in.mu.Lock()
	defer in.mu.Unlock()
	keys := in.keys
	in.keys, in.refuse = nil, refuse
	return keys
}

func statusOf(t *testing.T, db *store.Store, cursors *store.Table) cursor.Note {
	all, err := cursor.Consumers((*manager.Manager)(db), (*table.Table)(cursors))
	require.NoError(t, err)
	require.Len(t, all, 1)
	return all[0].Note
}

func TestConsumerGetsEachEventInOrderAndRests(t *testing.T) {
	for _, kind := range []string{"one table", "two tables", "follower", "cluster"} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir, in := t.TempDir(), new(inbox)
				db := openStore(t, dir, nil)
				written := openTable(t, db, "source", history)
				c := &fold.Consumer{Name: "mail", Source: written, Cursors: written, Prefix: "m/", Handle: in.handle}
				switch kind {
				case "two tables":
					c.Cursors = openTable(t, db, "cursors", nil)
				case "follower":
					c.Source = openTable(t, openStore(t, dir, &store.Options{ReadOnly: true}), "source", nil)
				case "cluster":
					written = newRemoteTable(t, *history)
					c.Source, c.Cursors = written, written
				}
				stop := start(t, c)
				require.Empty(t, in.after(3*time.Second, ""))
				require.Zero(t, c.Cursors.Stats().EndOffset)

				putKeys(t, written, "m/1", "other", "m/2")
				write(t, written, func(b *store.Batch) { b.Delete("m/1") })
				require.Equal(t, []string{"put m/1", "put m/2", "delete m/1"}, in.after(time.Second, ""))
				other := putKeys(t, written, "other")
				require.Empty(t, in.after(3*time.Second, ""))
				at, err := c.Cursors.Cursor("mail")
				require.NoError(t, err)
				require.Greater(t, at.Offset(), other, "retention could pass a cursor that stays behind other keys")

				end := c.Cursors.Stats().EndOffset
				require.Equal(t, context.Canceled, stop())
				start(t, c)
				require.Empty(t, in.after(10*time.Second, ""))
				require.Equal(t, end, c.Cursors.Stats().EndOffset)
			})
		})
	}
}

func TestConsumerClosesInOnAFailingEventAndBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, in := newStore(t), &inbox{refuse: "c"}
		c := &fold.Consumer{Name: "mail", Source: openTable(t, db, "source", history), Cursors: openTable(t, db, "cursors", nil), Handle: in.handle}
		putKeys(t, c.Source, "a", "b", "c", "d", "e")
		start(t, c)
		require.Equal(t, []string{"put a", "put b"}, in.after(5*time.Minute, "c"))
		require.Equal(t, cursor.Note{Source: "source-0", Lag: 3, Error: `handling key "c" at offset 2: panic: no route`}, statusOf(t, db, c.Cursors))
		require.Equal(t, 100*time.Millisecond, in.refusals[1].Sub(in.refusals[0]))
		require.Equal(t, 30*time.Second, in.refusals[len(in.refusals)-1].Sub(in.refusals[len(in.refusals)-2]))
		require.Less(t, c.Cursors.Stats().EndOffset, int64(len(in.refusals)/2), "the same error is stored once")

		require.Empty(t, in.after(0, ""))
		require.Equal(t, []string{"put c", "put d", "put e"}, in.after(time.Minute, ""))
		require.Equal(t, cursor.Note{Source: "source-0"}, statusOf(t, db, c.Cursors))
	})
}

// outliveTombstones needs a bubble, and a table that keeps the default TombstoneRetention.
func outliveTombstones(t *testing.T, table *store.Table) {
	require.NoError(t, table.Compact(t.Context()))
	time.Sleep(25 * time.Hour)
	require.NoError(t, table.Compact(t.Context()))
}

var seldom = &store.Options{CheckInterval: 12 * time.Hour}

func TestConsumerMayIgnoreRemovedDeletesButNotRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, in := openStore(t, t.TempDir(), seldom), new(inbox)
		c := &fold.Consumer{Name: "mail", Source: openTable(t, db, "source", history), Cursors: openTable(t, db, "cursors", nil), Handle: in.handle}
		runOnce := func() []string {
			stop := start(t, c)
			defer func() { require.ErrorIs(t, stop(), context.Canceled) }()
			return in.after(0, "")
		}
		putKeys(t, c.Source, "ann")
		require.Equal(t, []string{"put ann"}, runOnce())
		write(t, c.Source, func(b *store.Batch) { b.Erase("ann") })
		putKeys(t, c.Source, "bob")
		outliveTombstones(t, c.Source)

		err := c.Run(t.Context())
		require.ErrorIs(t, err, store.ErrGap)
		require.ErrorContains(t, err, "IgnoreRemovedDeletes")
		require.Contains(t, statusOf(t, db, c.Cursors).Error, "has expired the delete")
		c.IgnoreRemovedDeletes = true
		require.Equal(t, []string{"put bob"}, runOnce())

		require.NoError(t, c.Source.TrimBefore(t.Context(), putKeys(t, c.Source, "lost", "kept")))
		require.ErrorIs(t, c.Run(t.Context()), store.ErrGap)
	})
}

func TestConsumerOutlivesTheRetentionOfItsOwnCursor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := new(inbox)
		outbox := openTable(t, openStore(t, t.TempDir(), seldom), "outbox", &store.Config{RetentionTime: 24 * time.Hour})
		c := &fold.Consumer{Name: "mail", Source: outbox, Cursors: outbox, Handle: in.handle}
		putKeys(t, outbox, "a")
		stop := start(t, c)
		require.Equal(t, []string{"put a"}, in.after(100*time.Hour, ""))
		require.Positive(t, outbox.Stats().StartOffset)
		require.Equal(t, context.Canceled, stop())
		putKeys(t, outbox, "b")
		start(t, c)
		require.Equal(t, []string{"put b"}, in.after(0, ""))
	})
}

func TestConsumerRefusesToStartWhereItCannotSave(t *testing.T) {
	dir := t.TempDir()
	written := openTable(t, openStore(t, dir, nil), "source", nil)
	putKeys(t, written, "a")
	followed := openTable(t, openStore(t, dir, &store.Options{ReadOnly: true}), "source", nil)
	handle := func(context.Context, []store.Event) error { return errors.New("it must not be called") }
	require.ErrorIs(t, (&fold.Consumer{Name: "mail", Source: written, Cursors: followed, Handle: handle}).Run(testContext(t)), store.ErrReadOnly)
	require.ErrorIs(t, (&fold.Consumer{Source: written, Cursors: written, Handle: handle}).Run(testContext(t)), store.ErrInvalid)
}
