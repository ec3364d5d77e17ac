package backup_test

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

func open(p *simfs.Process, dir string, limits manager.StoreOptions) (*store.Store, error) {
	m, err := manager.Open(dir, manager.Options{StoreOptions: limits, Env: p.Env(), Manual: true})
	return (*store.Store)(m), err
}

func mustOpen(t *testing.T, p *simfs.Process, dir string, limits manager.StoreOptions) *store.Store {
	s, err := open(p, dir, limits)
	require.NoError(t, err)
	return s
}

// small spares the simulated disk the mapping of a whole default segment.
var small = &store.Config{SegmentBytes: 16 << 10}

func mustTable(t *testing.T, s *store.Store, name string, cfg *store.Config) *store.Table {
	tb, err := s.Table(name, cfg)
	require.NoError(t, err)
	return tb
}

func write(t *testing.T, tb *store.Table, fill func(*store.Batch)) {
	var b store.Batch
	fill(&b)
	_, err := tb.Write(t.Context(), &b)
	require.NoError(t, err)
}

// newSource returns an open store of a compacted table, a trimmed stream on a second disk, and an
// empty table.
func newSource(t *testing.T, p *simfs.Process) *store.Store {
	s := mustOpen(t, p, "/store", manager.StoreOptions{ExtraDirs: []string{"/extra"}})
	state := mustTable(t, s, "state", &store.Config{SegmentBytes: 1024, IndexInterval: 200, TombstoneRetention: time.Millisecond})
	events := mustTable(t, s, "events", &store.Config{SegmentBytes: 1024, KeepHistory: true, Compression: "snappy"})
	mustTable(t, s, "empty", small)
	for i := range 30 {
		write(t, events, func(b *store.Batch) { b.Put("a", fmt.Append(nil, i)); b.Put("b", nil) })
		write(t, state, func(b *store.Batch) { b.Put(fmt.Sprint("k", i%7), fmt.Append(nil, i)); b.Delete("k3") })
		if i == 20 {
			require.NoError(t, state.Compact(t.Context()))
		}
	}
	write(t, state, func(b *store.Batch) { b.MoveCursor("c", store.Oldest(), store.AtOffset(9)) })
	require.NoError(t, events.TrimBefore(t.Context(), 25))
	return s
}

// contents describes all that a reader can tell of a store, positions included.
func contents(t *testing.T, s *store.Store) (lines []string) {
	tables, err := s.Tables()
	require.NoError(t, err)
	for _, info := range tables {
		for _, n := range info.Partitions {
			tb, err := s.Partition(info.Name, n, nil)
			require.NoError(t, err)
			cursor, err := tb.Cursor("c")
			require.NoError(t, err)
			stats := tb.Stats()
			lines = append(lines, fmt.Sprint(info.Name, n, tb.Config(), cursor, stats.Keys, stats.StartOffset, stats.EndOffset))
			for event, err := range tb.Subscribe(t.Context(), "", store.Oldest()) {
				require.NoError(t, err)
				if event.Kind != store.KindProgress {
					lines = append(lines, fmt.Sprint(event))
				}
				if event.Kind == store.KindCaughtUp {
					break
				}
			}
		}
	}
	return lines
}

func requireSound(t *testing.T, env vfs.Env, dir string) {
	report, err := repair.Verify(t.Context(), repair.Options{Env: env, Dir: dir})
	require.NoError(t, err)
	require.True(t, report.Clean(), "%+v", report)
}

func TestTheCopyIsTheSameStoreInOneDirectory(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		disk := simfs.New(1)
		disk.ActLikeWindows() // where a cleaned segment keeps its staged name
		s := newSource(t, disk.Start())
		want := contents(t, s)
		if readOnly {
			s = mustOpen(t, disk.Start(), "/store", manager.StoreOptions{ReadOnly: true})
		}
		var done, total int64
		_, err := backup.Run(t.Context(), (*manager.Manager)(s), "/backups/copy", func(d, n int64) { done, total = d, n })
		require.NoError(t, err)
		require.Positive(t, total)
		require.Equal(t, total, done)

		alone := simfs.New(2).Start()
		for name, data := range disk.SyncedOnly(3).Files() {
			if strings.HasPrefix(name, "/backups/") {
				require.NotContains(t, name, ".swap")
				require.NoError(t, errors.Join(vfs.MakeDir(alone, path.Dir(name)), vfs.WriteFile(alone, name, data)))
			}
		}
		requireSound(t, alone.Env(), "/backups/copy")
		require.Equal(t, want, contents(t, mustOpen(t, alone, "/backups/copy", manager.StoreOptions{})))
	}
}

func TestTheCopyKnowsWhatWasRemovedAndWhatIsStillToErase(t *testing.T) {
	disk := simfs.New(1)
	s := newSource(t, disk.Start())
	for range 2 {
		disk.Clock().Advance(time.Hour)
		require.NoError(t, mustTable(t, s, "state", nil).Compact(t.Context()))
	}
	events := mustTable(t, s, "events", &store.Config{KeepHistory: true})
	write(t, events, func(b *store.Batch) { b.Put("person", []byte("a secret")) })
	write(t, events, func(b *store.Batch) { b.Erase("person") })
	require.NoError(t, s.Backup(t.Context(), "/copy"))

	restored := mustOpen(t, disk.Start(), "/copy", manager.StoreOptions{})
	for _, err := range mustTable(t, restored, "state", nil).Subscribe(t.Context(), "", store.AtOffset(1)) {
		require.ErrorIs(t, err, store.ErrGap)
	}
	require.NoError(t, mustTable(t, restored, "events", nil).Compact(t.Context()))
	for name, data := range disk.Files() {
		require.False(t, strings.HasPrefix(name, "/copy/") && strings.Contains(string(data), "a secret"), name)
	}
}

func TestAProducersRetryIsStillADuplicateInTheCopy(t *testing.T) {
	disk := simfs.New(1)
	send := func(s *store.Store) int64 {
		var w batch.Builder
		w.Reset(0, batch.None)
		w.Add(&batch.Record{Key: []byte("k"), Value: []byte("v")})
		b, err := w.Finish()
		require.NoError(t, err)
		b.Rebrand(batch.Producer{ID: 7}, false)
		sent := &commit.Write{Batch: b}
		require.NoError(t, (*table.Table)(mustTable(t, s, "t", small)).Write(t.Context(), sent))
		return sent.Last
	}
	s := mustOpen(t, disk.Start(), "/store", manager.StoreOptions{})
	first := send(s)
	require.NoError(t, s.Backup(t.Context(), "/in-the-log"))
	require.NoError(t, mustTable(t, s, "t", small).TrimBefore(t.Context(), 1))
	require.NoError(t, s.Backup(t.Context(), "/in-the-metadata"))
	for _, dir := range []string{"/in-the-log", "/in-the-metadata"} {
		require.Equal(t, first, send(mustOpen(t, disk.Start(), dir, manager.StoreOptions{})))
	}
}

// requireWholeOrRefused allows a directory without files, in which nothing shows that a backup began.
func requireWholeOrRefused(t *testing.T, disk *simfs.Disk, want []string) (whole bool) {
	s, err := open(disk.Start(), "/copy", manager.StoreOptions{ReadOnly: true})
	if err == nil {
		require.Equal(t, want, contents(t, s))
		return true
	}
	if names, _ := disk.Start().List("/copy"); len(names) > 0 {
		_, err = open(disk.Start(), "/copy", manager.StoreOptions{})
		require.ErrorIs(t, err, store.ErrCorrupt, "%v", names)
	}
	return false
}

func TestACopyThatACrashStopsRefusesToOpen(t *testing.T) {
	seed := testutil.Seed(t)
	disk := simfs.New(seed)
	p := disk.Start()
	s := newSource(t, p)
	want := contents(t, s)
	p.Intercept(func(op simfs.Op) simfs.Fault {
		if seed += 3; op.Kind.Mutates() {
			for _, crashed := range []*simfs.Disk{disk.Clone(seed), disk.AfterPowerCut(seed + 1), disk.AfterPowerCut(seed + 2)} {
				requireWholeOrRefused(t, crashed, want)
			}
		}
		return simfs.Proceed
	})
	require.NoError(t, s.Backup(t.Context(), "/copy"))
	require.True(t, requireWholeOrRefused(t, disk.SyncedOnly(seed), want))
}

func TestAFailedBackupSaysSoAndHoldsNothing(t *testing.T) {
	source := simfs.New(1)
	s := newSource(t, source.Start())
	want := contents(t, s)
	require.NoError(t, s.Close())
	for failing, calls := 1, 0; failing <= calls+1; failing++ { // until a run meets no failure
		disk := source.Clone(uint64(failing))
		p := disk.Start()
		s := mustOpen(t, p, "/store", manager.StoreOptions{ReadOnly: true})
		calls = 0
		p.Intercept(func(simfs.Op) simfs.Fault {
			if calls++; calls == failing {
				return []simfs.Fault{simfs.Fail, simfs.FailLate}[failing%2]
			}
			return simfs.Proceed
		})
		err := s.Backup(t.Context(), "/copy")
		p.Intercept(nil)
		require.NoError(t, s.Close())
		require.Zero(t, p.Usage().OpenFiles+p.Usage().Mappings, "call %d", failing)
		whole := requireWholeOrRefused(t, disk.AfterPowerCut(1), want)
		require.True(t, whole || errors.Is(err, simfs.ErrInjected), "call %d: %v", failing, err)
	}
}

func TestABackupThatStopsLeavesTheDirectoryEmpty(t *testing.T) {
	disk := simfs.New(1)
	s := newSource(t, disk.Start())
	requireEmpty := func() {
		names, err := disk.Start().List("/copy")
		require.NoError(t, err)
		require.Empty(t, names)
	}
	ctx, cancel := context.WithCancel(t.Context())
	_, err := backup.Run(ctx, (*manager.Manager)(s), "/copy", func(int64, int64) { cancel() })
	require.ErrorIs(t, err, context.Canceled)
	requireEmpty()

	disk.LimitFree(6 << 10)
	require.ErrorIs(t, s.Backup(t.Context(), "/copy"), store.ErrNoSpace)
	requireEmpty()
	disk.Unlimit()

	const log = "/store/state-0/00000000000000000000.log"
	f, err := disk.Start().Edit(log)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte("rot"), 64)
	require.NoError(t, err)
	require.ErrorIs(t, s.Backup(t.Context(), "/copy"), store.ErrCorrupt)
	requireEmpty()
}

// The writer gets a turn at each of the follower's calls in turn, and then at many.
func TestAFollowerFindsOneInstantWheneverTheWriterMoves(t *testing.T) {
	names := []string{"c", "a", "b"}
	for turn, calls := 1, 1; turn <= calls; turn++ {
		disk := simfs.New(1)
		writer := mustOpen(t, disk.Start(), "/store", manager.StoreOptions{})
		written := 0
		step := func() {
			tb := mustTable(t, writer, names[written%len(names)], small)
			write(t, tb, func(b *store.Batch) { b.Put("n", fmt.Append(nil, written)) })
			written++
		}
		step()
		step()
		p := disk.Start()
		follower := mustOpen(t, p, "/store", manager.StoreOptions{ReadOnly: true})
		calls = 0
		p.Intercept(func(op simfs.Op) simfs.Fault {
			if strings.Contains(op.Path, "copy") {
				return simfs.Proceed
			}
			if calls++; calls == turn || calls > turn && calls < 3*turn && calls%5 == 0 {
				step()
				step()
			}
			return simfs.Proceed
		})
		require.NoError(t, follower.Backup(t.Context(), "/copy"))
		restored, total := mustOpen(t, disk.Start(), "/copy", manager.StoreOptions{}), 0
		var ends []int
		for _, name := range names {
			end := int(mustTable(t, restored, name, nil).Stats().EndOffset)
			ends, total = append(ends, end), total+end
		}
		require.Equal(t, []int{(total + 2) / 3, (total + 1) / 3, total / 3}, ends, "turn %d", turn)
	}
}

func TestAFollowerCopiesOneTableThatNeverRestsButNotTwo(t *testing.T) {
	for busy, want := range map[string]error{"a": nil, "a b": store.ErrConflict} {
		disk := simfs.New(1)
		writer := mustOpen(t, disk.Start(), "/store", manager.StoreOptions{})
		for _, name := range []string{"a", "b", "c"} {
			write(t, mustTable(t, writer, name, small), func(b *store.Batch) { b.Put("k", nil) })
		}
		p := disk.Start()
		follower := mustOpen(t, p, "/store", manager.StoreOptions{ReadOnly: true})
		p.Intercept(func(simfs.Op) simfs.Fault {
			for name := range strings.FieldsSeq(busy) {
				write(t, mustTable(t, writer, name, small), func(b *store.Batch) { b.Put("k", nil) })
			}
			disk.Clock().Advance(100 * time.Millisecond)
			return simfs.Proceed
		})
		require.ErrorIs(t, follower.Backup(t.Context(), "/copy"), want)
	}
}

func TestAFollowersCopyKeepsACursorThatATrimCarriesOver(t *testing.T) {
	for turn, calls := 1, 1; turn <= calls; turn++ {
		disk := simfs.New(1)
		tb := mustTable(t, mustOpen(t, disk.Start(), "/store", manager.StoreOptions{}), "t", small)
		write(t, tb, func(b *store.Batch) { b.MoveCursor("c", store.Oldest(), store.AtOffset(9)); b.Put("k", nil) })
		p := disk.Start()
		follower := mustOpen(t, p, "/store", manager.StoreOptions{ReadOnly: true})
		mustTable(t, follower, "t", nil)
		require.NoError(t, tb.Configure(store.Config{SegmentBytes: 8 << 10})) // so that the follower must look again
		calls = 0
		p.Intercept(func(simfs.Op) simfs.Fault {
			if calls++; calls == turn {
				require.NoError(t, tb.TrimBefore(t.Context(), 1))
			}
			return simfs.Proceed
		})
		require.NoError(t, follower.Backup(t.Context(), "/copy"))
		cursor, err := mustTable(t, mustOpen(t, disk.Start(), "/copy", manager.StoreOptions{}), "t", nil).Cursor("c")
		require.NoError(t, err)
		require.Equal(t, store.AtOffset(9), cursor, "turn %d", turn)
	}
}

func TestACopyOfABrokerHoldsItsCommittedRecordsAndTakesWrites(t *testing.T) {
	for _, name := range []string{"kafka-4.4/broker", "kafka-real"} {
		source, err := store.Open(testutil.SharedData(t, name), &store.Options{ReadOnly: true})
		require.NoError(t, err)
		defer source.Close()
		dir := t.TempDir()
		require.NoError(t, source.Backup(t.Context(), dir))
		requireSound(t, vfs.System(), dir)
		restored, err := store.Open(dir, nil)
		require.NoError(t, err)
		defer restored.Close()
		require.Equal(t, contents(t, source), contents(t, restored))

		for _, engine := range (*manager.Manager)(restored).Opened() {
			tb := (*store.Table)(engine)
			before := tb.Stats()
			require.Equal(t, store.Config{KeepHistory: true}, tb.Config())
			require.NoError(t, tb.Compact(t.Context()))
			require.Equal(t, before.Records, tb.Stats().Records, engine.Name())
			offset, err := tb.Put(t.Context(), "new", nil)
			require.NoError(t, err)
			require.Equal(t, before.EndOffset, offset)
		}
	}
}
