package archive_test

import (
	"context"
	"log"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleArchive_Run() {
	db, err := store.Open("foldlog-data", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	shop, err := archive.Dir("/mnt/archive/shop")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	archived := make(chan error)
	go func() { archived <- shop.Run(ctx, db, &archive.Options{Keep: 7 * 24 * time.Hour}) }()

	// The application does its work here. When that is over, one more shipment takes its last writes.
	stop()
	if err := <-archived; err != nil {
		log.Print(err)
	}
}

func setUp(t *testing.T) (*archive.Archive, *store.Store, *store.Table) {
	a, err := archive.Dir(filepath.Join(t.TempDir(), "archive"))
	require.NoError(t, err)
	db, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	table, err := db.Table("t", nil)
	require.NoError(t, err)
	return a, db, table
}

func TestRunAndFollowEachTakeALastRoundWhenTheyAreStopped(t *testing.T) {
	a, db, table := setUp(t)
	require.NoError(t, a.Ship(t.Context(), db, nil))
	rarely, dir, ended := &archive.Options{Every: time.Hour}, t.TempDir(), make(chan error)
	running, stopRunning := context.WithCancel(t.Context())
	following, stopFollowing := context.WithCancel(t.Context())
	go func() { ended <- a.Run(running, db, rarely) }()
	go func() { ended <- a.Follow(following, dir, rarely) }()
	require.Eventually(t, func() bool {
		s, err := store.Open(dir, &store.Options{ReadOnly: true})
		return err == nil && s.Close() == nil
	}, time.Minute, time.Millisecond)

	_, err := table.Put(t.Context(), "k", []byte("last"))
	require.NoError(t, err)
	stopRunning()
	require.NoError(t, <-ended)
	stopFollowing()
	require.NoError(t, <-ended)
	promoted, err := store.Open(dir, nil)
	require.NoError(t, err)
	defer promoted.Close()
	table, err = promoted.Table("t", nil)
	require.NoError(t, err)
	record, err := table.Get("k")
	require.NoError(t, err)
	require.Equal(t, "last", string(record.Value))
}

func TestRunEndsWithItsStore(t *testing.T) {
	a, db, _ := setUp(t)
	ended := make(chan error)
	go func() { ended <- a.Run(t.Context(), db, nil) }()
	require.NoError(t, db.Close())
	require.ErrorIs(t, <-ended, store.ErrClosed)
}

func TestBadArgumentsAreInvalid(t *testing.T) {
	for _, path := range []string{"", "s3://bucket/shop", "~/shop"} {
		_, err := archive.Dir(path)
		require.ErrorIs(t, err, store.ErrInvalid)
	}
	a, db, _ := setUp(t)
	require.ErrorIs(t, a.Run(t.Context(), db, &archive.Options{Keep: -1}), store.ErrInvalid)
}

func TestOnlyWhoAsksForS3LinksItsClient(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".", "../admin", "../metrics").Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "internal/engine/archive")
	require.NotContains(t, string(deps), "minio")
}
