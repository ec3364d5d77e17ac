package admin_test

import (
	"context"
	"log"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/admin"
)

func ExampleServe() {
	db, err := store.Open("foldlog-data", &store.Options{Logger: hclog.Default()})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	go admin.Serve(context.Background(), db) //nolint:errcheck // The store's logger hears of a failure.
}

func TestServeEndsWithItsContextOrTheStore(t *testing.T) {
	testutil.NeedUnixSockets(t)
	for _, closing := range []bool{false, true} {
		dir := t.TempDir()
		db, err := store.Open(dir, nil)
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		served := make(chan error)
		for range 2 {
			go func() { served <- admin.Serve(ctx, db) }()
		}
		require.ErrorIs(t, <-served, store.ErrLocked)
		require.FileExists(t, filepath.Join(dir, "foldlog.sock"))
		if closing {
			require.NoError(t, db.Close())
		} else {
			cancel()
		}
		require.NoError(t, <-served)
		require.NoFileExists(t, filepath.Join(dir, "foldlog.sock"))
		cancel()
		require.NoError(t, db.Close())
	}
}

// unreachedCluster is enough of one to open an empty replica.
type unreachedCluster struct{ manager.Cluster }

func (unreachedCluster) Identify(string) (string, error) { return "cluster", nil }
func (unreachedCluster) Close()                          {}

func TestAReplicaIsRefusedAndTheLoggerHearsOfIt(t *testing.T) {
	var logged strings.Builder
	opts := manager.Options{Cluster: unreachedCluster{}}
	opts.Logger = hclog.New(&hclog.LoggerOptions{Output: &logged})
	m, err := manager.Open(t.TempDir(), opts)
	require.NoError(t, err)
	require.ErrorIs(t, admin.Serve(t.Context(), (*store.Store)(m)), store.ErrInvalid)
	require.NoError(t, m.Close())
	require.Contains(t, logged.String(), "replica of a Kafka cluster")
}
