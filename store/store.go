package store

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// Options are the settings of a whole store. The zero value is the defaults.
type Options struct {
	// ReadOnly opens a store that changes no byte and never stands in a writer's way. Beside a
	// writer in another process, its reads see every write acknowledged before the call, its
	// subscribers follow within milliseconds, and it finds tables created later. A missing store or
	// table is ErrNotFound. The directory of a Kafka broker opens this way too.
	ReadOnly bool
	// Logger hears of background work and its failures. Nil is silent. It is called from a goroutine that
	// holds none of the store's locks, so it may block, or use the store. Open, Close and calls such as
	// Compact wait a second or two for their lines at most. Once 1,024 lines wait, more are dropped and counted.
	Logger hclog.Logger
	// ExtraDirs are more disks. A new table goes to the one with the fewest tables, and the store
	// remembers where. Each belongs to one store, and is ErrLocked for any other, such as a copy. A store
	// that is moved or copied together with its disks finds them if they lie beside it as before;
	// otherwise give their new paths here.
	ExtraDirs []string
	// CheckInterval is how often retention and the cleaner look for work; 15 s.
	CheckInterval time.Duration
	// CleanerThreads is how many tables are cleaned at once; 1.
	CleanerThreads int
	// CleanerMemory bounds the cleaners' offset maps together; 96 MiB, taken as needed.
	CleanerMemory int64
	// CleanerRate bounds the bytes that cleaners read plus write in a second; 0 is no limit.
	CleanerRate int64
	// IndexMemory bounds what the key indexes of all tables keep in memory; 48 MiB, taken as needed. The
	// rest is in files. Writers wait if they outrun the saving.
	IndexMemory int64
	// OpenFiles bounds the descriptors that tables keep; a quarter of the process's limit, from 16 to
	// 16,384, taken as needed. A table that is being written uses three. Beyond the bound, files are
	// closed and opened again as needed, and one that has unsynced writes is synced first.
	OpenFiles int
	// Mappings bounds the files that are mapped into memory; 8,192. The rest are read by system calls.
	Mappings int

	// Slog is Logger for those who use the standard library's. Set at most one of the two.
	Slog *slog.Logger
}

// Store is a directory of tables, which one process at a time may write.
type Store manager.Manager

// Open opens the store in dir, creating it unless opts.ReadOnly. Nil options are the defaults.
func Open(dir string, opts *Options) (*Store, error) {
	if opts == nil {
		opts = new(Options)
	}
	m, err := manager.Open(dir, manager.Options{StoreOptions: manager.StoreOptions(*opts)})
	return (*Store)(m), err
}

func (s *Store) manager() *manager.Manager { return (*manager.Manager)(s) }

// Table opens or creates the table in <dir>/<name>-0. As with a Kafka topic, a name is 1 to 249
// ASCII letters, digits, '.', '_' and '-'. A nil cfg keeps the stored settings. Any other replaces
// them, except that a different KeepHistory is ErrInvalid (use Configure). It refuses a table of
// several partitions. One table is always the same *Table, and after Drop its methods give ErrClosed.
//
// At start-up, most programs want EnsureTable, which does not undo an operator's settings.
func (s *Store) Table(name string, cfg *Config) (*Table, error) {
	t, err := s.manager().Table(name, (*settings.Settings)(cfg))
	return (*Table)(t), err
}

// EnsureTable is Table with a cfg that applies only if the table has to be created. A restart then leaves
// alone what an operator has changed, such as an erasure deadline. A nil cfg is the defaults.
func (s *Store) EnsureTable(name string, cfg *Config) (*Table, error) {
	t, err := s.manager().EnsureTable(name, settings.Settings(*cmp.Or(cfg, new(Config))))
	return (*Table)(t), err
}

// Partition is Table for partition n of a table, in <dir>/<name>-<n>. Each partition is a log of
// its own, with its own offsets and settings.
func (s *Store) Partition(name string, n int, cfg *Config) (*Table, error) {
	t, err := s.manager().Partition(manifest.Key{Name: name, Partition: n}, (*settings.Settings)(cfg))
	return (*Table)(t), err
}

// TableInfo names a table and its partitions, in rising order.
type TableInfo struct {
	Name       string
	Partitions []int
}

// Tables lists the store's tables by name.
func (s *Store) Tables() ([]TableInfo, error) {
	entries, err := s.manager().Keys()
	var tables []TableInfo
	for _, e := range entries {
		if len(tables) == 0 || tables[len(tables)-1].Name != e.Name {
			tables = append(tables, TableInfo{Name: e.Name})
		}
		last := &tables[len(tables)-1]
		last.Partitions = append(last.Partitions, e.Partition)
	}
	return tables, err
}

// Drop removes a table with all its partitions, and ends its subscriptions with ErrClosed. A
// missing table is ErrNotFound.
func (s *Store) Drop(name string) error { return s.manager().Drop(name) }

// Close syncs, ends subscriptions with ErrClosed and stops every goroutine. A second call is a no-op.
func (s *Store) Close() error { return s.manager().Close() }
