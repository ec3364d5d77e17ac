package recipes

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/typed"
)

var history = &store.Config{KeepHistory: true}

func open(t *testing.T, dir string) *store.Store {
	db, err := store.Open(dir, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func ensure(t *testing.T, db *store.Store, name string, cfg *store.Config) *store.Table {
	table, err := db.EnsureTable(name, cfg)
	require.NoError(t, err)
	return table
}

func TestTheManualHasThisCode(t *testing.T) {
	sources, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var code []byte
	for _, name := range sources {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		code = append(code, source...)
	}
	manual, err := os.ReadFile("../../docs/recipes.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllSubmatch(manual, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.True(t, bytes.Contains(code, block[1]), "this is not in the package:\n%s", block[1])
	}
}

func TestASessionEndsHalfAnHourAfterItsLastUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, err := store.Open(t.TempDir(), nil)
		require.NoError(t, err)
		defer db.Close()
		sessions, err := db.EnsureTable("sessions", nil)
		require.NoError(t, err)
		require.NoError(t, logIn(t.Context(), sessions, "token", "ann"))

		for range 2 {
			time.Sleep(29 * time.Minute)
			user, err := touch(t.Context(), sessions, "token")
			require.NoError(t, err)
			require.Equal(t, "ann", user)
		}
		time.Sleep(30 * time.Minute)
		_, err = touch(t.Context(), sessions, "token")
		require.ErrorIs(t, err, store.ErrNotFound)
	})
}

func TestALeaseHasOneOwnerAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, leases := t.Context(), ensure(t, open(t, t.TempDir()), "leases", nil)
		held := store.Absent
		for range 2 {
			var err error
			held, err = lease(ctx, leases, "leader", "ann", held, 10*time.Second)
			require.NoError(t, err)
			time.Sleep(9 * time.Second)
			_, err = lease(ctx, leases, "leader", "bob", store.Absent, 10*time.Second)
			require.ErrorIs(t, err, store.ErrConflict)
		}
		time.Sleep(time.Second)
		_, err := lease(ctx, leases, "leader", "ann", held, 10*time.Second)
		require.ErrorIs(t, err, store.ErrConflict)
		next, err := lease(ctx, leases, "leader", "bob", store.Absent, 10*time.Second)
		require.NoError(t, err)
		require.Greater(t, next, held)
	})
}

func TestTheOutboxSendsOnceTheOtherSideIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, shop := t.Context(), ensure(t, open(t, t.TempDir()), "shop", nil)
		back, sent := time.Now().Add(time.Minute), make(chan string, 10)
		mailer := newMailer(shop, func(_ context.Context, id string, mail []byte) error {
			if time.Now().Before(back) {
				return errors.New("no route")
			}
			sent <- id + " " + string(mail)
			return nil
		})
		go func() { _ = mailer.Run(ctx) }()
		require.NoError(t, placeOrder(ctx, shop, "7", nil, []byte("thanks")))
		time.Sleep(5 * time.Minute)
		require.Len(t, sent, 1)
		require.Equal(t, "outbox/placed/7 thanks", <-sent)
		require.EqualValues(t, 1, shop.Stats().Keys)
	})
}

func newAccounts(t *testing.T, db *store.Store) *fold.Aggregate[int] {
	return &fold.Aggregate[int]{Events: ensure(t, db, "events", history), Apply: func(balance *int, event store.Record) error {
		cents, err := strconv.Atoi(string(event.Value))
		*balance += cents
		return err
	}}
}

func TestACommandIsRetriedAfterAFailedSyncAndTakesEffectOnce(t *testing.T) {
	ctx, disk := t.Context(), simfs.New(1)
	openSimulated := func(process *simfs.Process) *store.Store {
		m, err := manager.Open("/db", manager.Options{Env: process.Env(), Manual: true})
		require.NoError(t, err)
		return (*store.Store)(m)
	}
	process := disk.Start()
	db := openSimulated(process)
	accounts := newAccounts(t, db)
	_, err := accounts.Events.Put(ctx, "ann", []byte("100"))
	require.NoError(t, err)
	process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpSync && filepath.Ext(op.Path) == ".log" {
			return simfs.Fail
		}
		return simfs.Proceed
	})
	require.ErrorIs(t, withdraw(ctx, accounts, "ann", "r1", 70), store.ErrOutcomeUnknown)
	process.Intercept(nil)
	_ = db.Close() // It reports the failed sync again.

	db = openSimulated(disk.Start())
	defer db.Close()
	accounts = newAccounts(t, db)
	for range 2 {
		require.NoError(t, withdraw(ctx, accounts, "ann", "r1", 70))
		balance, _, err := accounts.Load(ctx, "ann")
		require.NoError(t, err)
		require.Equal(t, 30, balance)
	}
	require.ErrorIs(t, withdraw(ctx, accounts, "ann", "r2", 70), errOverdrawn)
}

func TestAnErasedCustomerIsInNoFile(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	db := open(t, dir)
	customers := &fold.Aggregate[string]{
		Events: ensure(t, db, "events", history), Snapshots: ensure(t, db, "snapshots", nil), Every: 1,
		Apply: func(name *string, event store.Record) error { *name = string(event.Value); return nil },
	}
	profiles := &fold.Projection{Name: "profiles", Source: customers.Events, Target: ensure(t, db, "profiles", history), Apply: applyProfile}
	_, err := customers.Events.Put(ctx, "7", []byte("a private name"))
	require.NoError(t, err)
	_, _, err = customers.Load(ctx, "7")
	require.NoError(t, errors.Join(err, profiles.CatchUp(ctx)))

	holders := func() (tables []string) {
		require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, _ := os.ReadFile(path) // The store may have removed it meanwhile.
			if bytes.Contains(data, []byte("a private name")) {
				tables = append(tables, filepath.Base(filepath.Dir(path)))
			}
			return nil
		}))
		return tables
	}
	require.Equal(t, []string{"events-0", "profiles-0", "snapshots-0"}, holders())
	require.NoError(t, eraseCustomer(ctx, customers, profiles, "7"))
	require.Empty(t, holders())
}

func TestOldEventsAreUpgradedAsTheyAreRead(t *testing.T) {
	ctx, events := t.Context(), ensure(t, open(t, t.TempDir()), "events", history)
	payments := typed.New[Paid](events, paidCodec{typed.JSON})
	_, err := events.Put(ctx, "7", []byte(`{"Dollars":3}`))
	require.NoError(t, err)
	_, err = payments.Put(ctx, "7", Paid{250, "EUR"})
	require.NoError(t, err)
	var got []Paid
	for r, err := range payments.History("7", 0) {
		require.NoError(t, err)
		got = append(got, r.Value)
	}
	require.Equal(t, []Paid{{300, "USD"}, {250, "EUR"}}, got)

	_, err = payments.Decode(store.Record{Value: []byte("{}"), Headers: []store.Header{{Key: "version", Value: []byte("3")}}})
	require.ErrorIs(t, err, store.ErrInvalid)
}
