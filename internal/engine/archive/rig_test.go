package archive

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	storeDir   = "/store"
	archiveDir = "/archive"
)

var errOutage = errors.New("the bucket cannot be reached")

// A spy counts a bucket's requests, and makes some fail.
type spy struct {
	Bucket

	mu       sync.Mutex
	requests int
	uploaded int64
	// fault, if set, says whether a request fails before it has its effect, or after.
	fault func(request int, name string) (before, after bool)
}

func (s *spy) call(name string, bytes int, effect func() error) error {
	s.mu.Lock()
	s.requests++
	s.uploaded += int64(bytes)
	request, fault := s.requests, s.fault
	s.mu.Unlock()
	var before, after bool
	if fault != nil {
		before, after = fault(request, name)
	}
	if before {
		return errOutage
	}
	if err := effect(); !after {
		return err
	}
	return errOutage
}

func (s *spy) reset(fault func(int, string) (bool, bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests, s.uploaded, s.fault = 0, 0, fault
}

func (s *spy) Get(ctx context.Context, name string, limit int64) (data []byte, version string, err error) {
	err = s.call(name, 0, func() (err error) {
		data, version, err = s.Bucket.Get(ctx, name, limit)
		return err
	})
	return data, version, err
}

func (s *spy) Put(ctx context.Context, name string, data []byte, replaces string) (version string, err error) {
	err = s.call(name, len(data), func() (err error) {
		version, err = s.Bucket.Put(ctx, name, data, replaces)
		return err
	})
	return version, err
}

func (s *spy) Remove(ctx context.Context, names []string) error {
	return s.call(names[0], 0, func() error { return s.Bucket.Remove(ctx, names) })
}

func (s *spy) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	if err := s.call(prefix, 0, func() error { return nil }); err != nil {
		return func(yield func(string, error) bool) { yield("", err) }
	}
	return s.Bucket.List(ctx, prefix)
}

// A rig is a store and its archive on a simulated disk.
type rig struct {
	*testing.T
	disk    *simfs.Disk
	store   *store.Store
	archive *Archive
	bucket  *spy
	copies  int
}

func newRig(t *testing.T, seed uint64) *rig { return rigOn(t, simfs.New(seed)) }

func rigOn(t *testing.T, disk *simfs.Disk) *rig {
	r := &rig{T: t, disk: disk}
	r.archive, r.bucket = archiveOn(disk.Start())
	r.store = r.open(storeDir, false)
	return r
}

func archiveOn(p *simfs.Process) (*Archive, *spy) {
	bucket := &spy{Bucket: directory{p.Env(), archiveDir}}
	a := New(p.Env(), archiveDir, bucket)
	a.partBytes = 2 << 10
	return a, bucket
}

func openOn(disk *simfs.Disk, dir string, readOnly bool) (*store.Store, error) {
	m, err := manager.Open(dir, manager.Options{StoreOptions: manager.StoreOptions{ReadOnly: readOnly}, Env: disk.Start().Env(), Manual: true})
	return (*store.Store)(m), err
}

func (r *rig) open(dir string, readOnly bool) *store.Store {
	s, err := openOn(r.disk, dir, readOnly)
	require.NoError(r, err)
	return s
}

func sourceOf(s *store.Store) Source { return Opened((*manager.Manager)(s)) }

func (r *rig) pass(d time.Duration) { r.disk.Clock().Advance(d) }

// table creates a missing table with small segments, which spare the simulated disk a large mapping.
func (r *rig) table(s *store.Store, name string) *store.Table {
	var cfg *store.Config
	tables, err := s.Tables()
	require.NoError(r, err)
	if !strings.Contains(fmt.Sprint(tables), "{"+name+" ") {
		cfg = &store.Config{SegmentBytes: 2 << 10, TombstoneRetention: time.Minute, KeepHistory: strings.HasPrefix(name, "events")}
	}
	table, err := s.Table(name, cfg)
	require.NoError(r, err)
	return table
}

func (r *rig) write(s *store.Store, name string, fill func(*store.Batch)) {
	var b store.Batch
	fill(&b)
	_, err := r.table(s, name).Write(r.Context(), &b)
	require.NoError(r, err)
}

func (r *rig) put(s *store.Store, name, key, value string) {
	r.write(s, name, func(b *store.Batch) { b.Put(key, []byte(value)) })
}

// once ships a second later, as a new archiver.
func (r *rig) once(opts Options) Shipped {
	r.pass(time.Second)
	shipped, err := r.archive.Once(r.Context(), sourceOf(r.store), opts)
	require.NoError(r, err)
	return shipped
}

func (r *rig) shipper(s *store.Store, opts Options) *shipper {
	sh, err := newShipper(r.Context(), r.archive, sourceOf(s), opts)
	require.NoError(r, err)
	r.Cleanup(sh.close)
	return sh
}

// step ships a second later, and waits for the chore that this starts.
func (r *rig) step(s *shipper) error {
	r.pass(time.Second)
	defer s.chores.await()
	return s.step(r.Context())
}

func (r *rig) newDir() string {
	r.copies++
	return fmt.Sprint("/copy", r.copies)
}

// restore returns a new store that is open for writing, and sound.
func (r *rig) restore(at time.Time) *store.Store {
	dir := r.newDir()
	_, err := r.archive.Restore(r.Context(), dir, at)
	require.NoError(r, err)
	requireSound(r.T, r.disk, dir)
	return r.open(dir, false)
}

func (r *rig) requireRestores(at time.Time, want string) {
	s := r.restore(at)
	require.Equal(r, want, describe(r.T, s))
	require.NoError(r, s.Close())
}

func (r *rig) standby(dir string) *restorer {
	standby, err := r.archive.newRestorer(dir, hclog.NewNullLogger(), true)
	require.NoError(r, err)
	return standby
}

func (r *rig) follow(standby *restorer) {
	require.NoError(r, standby.follow(r.Context(), hclog.NewNullLogger()))
}

func (r *rig) holds(dir, text string) bool {
	for name, data := range r.disk.Files() {
		if strings.HasPrefix(name, dir+"/") && strings.Contains(string(data), text) {
			return true
		}
	}
	return false
}

func requireSound(t *testing.T, disk *simfs.Disk, dir string) {
	report, err := repair.Verify(t.Context(), repair.Options{Env: disk.Start().Env(), Dir: dir})
	require.NoError(t, err)
	require.True(t, report.Clean(), "%+v", report)
}

// describe is all that a reader can tell of a store, but for what depends on how far it has been cleaned.
func describe(t *testing.T, s *store.Store) string {
	var text strings.Builder
	tables, err := s.Tables()
	require.NoError(t, err)
	for _, info := range tables {
		table, err := s.Table(info.Name, nil)
		require.NoError(t, err)
		cursor, err := table.Cursor("c")
		require.NoError(t, err)
		stats := table.Stats()
		fmt.Fprintln(&text, info.Name, table.Config(), cursor, stats.Keys, stats.StartOffset, stats.EndOffset)
		for record, err := range table.Scan("") {
			require.NoError(t, err)
			fmt.Fprintln(&text, " ", record)
			for old, err := range table.History(record.Key, 0) {
				require.NoError(t, err)
				if strings.HasPrefix(info.Name, "events") && !old.Deleted {
					fmt.Fprintln(&text, "   ", old)
				}
			}
		}
	}
	return text.String()
}

// churn does one random thing to the store.
func (r *rig) churn(random *rand.Rand) {
	name := []string{"state", "state", "events", "scratch"}[random.IntN(4)]
	table, key := r.table(r.store, name), func() string { return fmt.Sprint("k", random.IntN(12)) }
	switch n := random.IntN(100); {
	case n < 70:
		r.write(r.store, name, func(b *store.Batch) {
			for range 1 + random.IntN(4) {
				switch n := random.IntN(20); {
				case n < 14:
					b.Put(key(), fmt.Appendf(nil, "%0*d", random.IntN(150), random.Uint32()))
				case n < 19:
					b.Delete(key())
				default:
					b.Erase(key())
				}
			}
		})
	case n < 75:
		from, err := table.Cursor("c")
		require.NoError(r, err)
		r.write(r.store, name, func(b *store.Batch) { b.MoveCursor("c", from, store.AtOffset(random.Int64N(1000))) })
	case n < 85:
		require.NoError(r, table.Compact(r.Context()))
	case n < 89:
		r.pass(2 * time.Minute) // Tombstones can then expire.
	case n < 92:
		stats := table.Stats()
		require.NoError(r, table.TrimBefore(r.Context(), stats.StartOffset+random.Int64N(stats.EndOffset-stats.StartOffset+1)))
	case n < 96:
		cfg := table.Config()
		cfg.Compression, cfg.FlushRecords = []string{"", "snappy"}[random.IntN(2)], random.Int64N(2)*100
		require.NoError(r, table.Configure(cfg))
	case n < 98:
		require.NoError(r, r.store.Drop(name))
	default:
		require.NoError(r, r.store.Close())
		r.store = r.open(storeDir, false)
	}
}

// current is a source that follows the rig's store through its reopenings.
type current struct{ *rig }

func (c current) Dir() string { return storeDir }

func (c current) TakeInstant(ctx context.Context) (Instant, error) {
	return sourceOf(c.store).TakeInstant(ctx)
}

func (c current) Note(context.Context, manager.ArchiveStatus) {}
