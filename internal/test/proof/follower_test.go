package proof

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestFollowerKeepsUpWithWritersThatComeAndGo(t *testing.T) {
	inBothFlushModes(t, func(t *testing.T, flushInterval time.Duration) {
		spec := childSpec{t.TempDir(), testutil.Seed(t), flushInterval}
		followWriters(t, spec, spec.Dir, soak(t, time.Second))
	})
}

// followWriters reads the store at dir while one child after another writes it and is killed. It
// goes on until it has seen rolls, swaps, retention and at least three writers.
func followWriters(t *testing.T, spec childSpec, dir string, length time.Duration) {
	spec.createStore(t)
	s, audit := openStore(t, dir, &store.Options{ReadOnly: true}), newAuditor(spec.Seed)
	ledgers, events := openTable(t, s, "ledgers", nil), openTable(t, s, "events", nil)

	ctx, cancel := context.WithCancel(t.Context())
	var subscribers sync.WaitGroup
	defer subscribers.Wait()
	defer cancel()
	var copied mirror
	subscribers.Go(func() { assert.ErrorIs(t, copied.run(ctx, ledgers, audit.ledgers[0].prefix()), context.Canceled) })
	subscribers.Go(func() { assert.ErrorIs(t, followEvents(ctx, events), context.Canceled) })

	began, lives, checks := time.Now(), 0, 0
	for ; lives < 3 || time.Since(began) < length || !cleanedAndExpired(ledgers, events); lives++ {
		require.Less(t, time.Since(began), length+patience, "the writer never cleaned or expired anything")
		c := spec.start(t)
		c.awaitWrites()
		for until := time.Now().Add(200 * time.Millisecond); time.Now().Before(until); checks++ {
			audit.check(t, s, c)
		}
		late := openStore(t, dir, &store.Options{ReadOnly: true})
		audit.check(t, late, c)
		require.NoError(t, late.Close())
		c.kill()
		audit.check(t, s, c)
		require.Eventually(t, func() bool { return t.Failed() || copied.equals(audit.ledgers[0].values) }, patience, time.Millisecond)
	}
	t.Logf("%d writers, %d checks, %d events", lives, checks, audit.events)
}

func cleanedAndExpired(ledgers, events *store.Table) bool {
	stats := ledgers.Stats()
	return stats.Records < stats.EndOffset && events.Stats().StartOffset > 0
}

// followEvents returns an error if an event is skipped with no ErrGap.
func followEvents(ctx context.Context, events *store.Table) error {
	for {
		next := int64(0)
		for event, err := range events.Subscribe(ctx, "", store.Oldest()) {
			switch {
			case except(err, store.ErrGap) != nil:
				return err
			case event.Kind == store.KindTrim && next == 0:
				next = event.Offset
			case event.Kind == store.KindPut && string(event.Value) != strconv.FormatInt(next, 10):
				return fmt.Errorf("event %s came where %d was due", event.Value, next)
			case event.Kind == store.KindPut:
				next++
			}
		}
	}
}

func TestFollowerSeesTablesCreatedAndDropped(t *testing.T) {
	spec := childSpec{Dir: t.TempDir(), Seed: testutil.Seed(t)}
	c := spec.start(t)
	c.awaitWrites()
	s := openStore(t, spec.Dir, &store.Options{ReadOnly: true})
	_, err := s.Table("late", nil)
	require.ErrorIs(t, err, store.ErrNotFound)

	c.command("create late")
	first := openTable(t, s, "late", nil)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for event, err := range first.Subscribe(ctx, "", store.Oldest()) {
		if err != nil {
			require.ErrorIs(t, err, store.ErrClosed)
		} else if event.Kind == store.KindCaughtUp {
			c.command("drop late")
		}
	}
	tables, err := s.Tables()
	require.NoError(t, err)
	require.Len(t, tables, 2)

	c.command("create late")
	second := openTable(t, s, "late", nil)
	c.command("drop late")
	c.command("create late")
	_, err = second.Get("command")
	require.ErrorIs(t, err, store.ErrClosed, "a handle must not pass to a new table of the same name")
	r, err := openTable(t, s, "late", nil).Get("command")
	require.NoError(t, err)
	require.Equal(t, "5", string(r.Value))
}

func TestFollowerChangesNoByteOfWhatAKillLeft(t *testing.T) {
	spec := childSpec{Dir: t.TempDir(), Seed: testutil.Seed(t)}
	c := spec.start(t)
	c.awaitWrites()
	c.await("a swap", func() bool { return swapping(spec.Dir) })
	c.kill()
	leaveRepairsToDo(t, filepath.Join(spec.Dir, "ledgers-0"))
	before := fingerprint(t, spec.Dir)

	s := openStore(t, spec.Dir, &store.Options{ReadOnly: true, CheckInterval: time.Millisecond})
	newAuditor(spec.Seed).check(t, s, c)
	table := openTable(t, s, "ledgers", nil)
	_, err := table.Put(t.Context(), "k", nil)
	for _, err := range []error{
		err, table.Compact(t.Context()), table.TrimBefore(t.Context(), 1), table.Configure(store.Config{}), s.Drop("events"),
	} {
		require.ErrorIs(t, err, store.ErrReadOnly)
	}
	require.NoError(t, table.Sync())
	require.NoError(t, s.Backup(t.Context(), t.TempDir()))
	require.NoError(t, s.Close())
	require.Equal(t, before, fingerprint(t, spec.Dir))

	openTable(t, openStore(t, spec.Dir, nil), "ledgers", nil)
	torn, err := filepath.Glob(filepath.Join(spec.Dir, "ledgers-0", "foldlog.torn.*"))
	require.NoError(t, err)
	require.NotEmpty(t, torn, "a writer does find something to repair")
}

// leaveRepairsToDo removes the indexes, and tears the tail of the active segment.
func leaveRepairsToDo(t *testing.T, dir string) {
	indexes, err := filepath.Glob(filepath.Join(dir, "*index"))
	require.NoError(t, err)
	for _, path := range indexes {
		require.NoError(t, os.Remove(path))
	}
	meta, err := logmeta.Read(vfs.System().FS, dir)
	require.NoError(t, err)
	active := segment.Name{Base: meta.Active, Ext: segment.LogExt}
	f, err := os.OpenFile(filepath.Join(dir, active.String()), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteString("half a batch")
	require.NoError(t, err)
}

// fingerprint has the time of change of every file and directory, and the hash of every file.
func fingerprint(t *testing.T, dir string) map[string]string {
	prints := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		var data []byte
		if err == nil && !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		if err == nil {
			prints[path] = fmt.Sprintf("%d %x", info.ModTime().UnixNano(), sha256.Sum256(data))
		}
		return err
	}))
	return prints
}
