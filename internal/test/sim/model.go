package sim

import (
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/foldlog/foldlog/store"
)

// A record is one put, delete or erasure that the workload asked for.
type record struct {
	store.Record
	erases  bool
	serial  int           // counts all records of the run; a value contains its own
	written time.Duration // model.elapsed at the time
}

// A write is one batch. It never changes once it is in a tableModel.
type write struct {
	records    []record
	cursor     string // the name of the cursor that it moves, if any
	position   store.Position
	first, end int64 // it takes the offsets in [first, end)
}

type presence int

const (
	absent presence = iota
	inDoubt
	present
)

// A tableModel is all that was ever written to a table, with nothing compacted away, and how far
// the promises let the real table differ from that.
type tableModel struct {
	name     string
	presence presence
	born     int            // model.serial when it was created
	dropping bool           // a Drop is under way, or has failed
	configs  []store.Config // the table has one of these

	// Invariant: synced <= acked <= len(writes). A power cut must keep writes[:synced],
	// and anything less must keep writes[:acked]. The rest are in flight or in doubt.
	writes        []write
	synced, acked int

	// The log starts at start or later, but only trimming or retention can take it up to startLimit.
	start, startLimit int64
	// After a failure a follower may lag, but not behind a start that was acknowledged.
	ackedStart int64

	compacts      bool          // it has had, or may have had, a policy that compacts
	tombstoneLife time.Duration // the shortest that it has had
	rewinds       int           // how often it was dropped or lost visible records, which voids positions
	troubled      bool          // a call on its files failed, so it may refuse changes until reopened
	syncFailed    bool          // a sync of its log failed, so it must refuse writes until reopened
}

// A model is what the store must hold.
type model struct {
	tables    []*tableModel
	mirrors   []*mirror
	serial    int
	noReserve bool // a call on the reserve failed, so a full disk may stop any change
	created   bool // the store has been opened before

	// elapsed adds up the clock's forward moves. No two readings of the clock are further apart.
	elapsed time.Duration
	latest  time.Time // the furthest that the clock has been

	consumed  consumed
	leased    *store.Record // the last that was acknowledged in leaseTable
	projected int64         // the projection has acknowledged the events below this offset
}

func newModel() *model {
	m := &model{}
	for _, name := range tableNames {
		m.tables = append(m.tables, &tableModel{name: name})
	}
	return m
}

func (m *model) clone() *model {
	twin := *m
	twin.tables, twin.mirrors = nil, nil
	for _, t := range m.tables {
		table := *t
		table.writes, table.configs = slices.Clone(t.writes), slices.Clone(t.configs)
		twin.tables = append(twin.tables, &table)
	}
	for _, mr := range m.mirrors {
		twin.mirrors = append(twin.mirrors, mr.clone())
	}
	return &twin
}

func (m *model) table(name string) *tableModel {
	return m.tables[slices.IndexFunc(m.tables, func(t *tableModel) bool { return t.name == name })]
}

// forget makes t the model of a table that does not exist.
func (t *tableModel) forget() {
	*t = tableModel{name: t.name, rewinds: t.rewinds + 1, troubled: t.troubled}
}

// propose adds settings that the table may have from now on.
func (t *tableModel) propose(cfg store.Config) {
	t.configs = append(t.configs, cfg)
	t.compacts = t.compacts || !cfg.KeepHistory
	if t.tombstoneLife == 0 || cfg.TombstoneRetention < t.tombstoneLife {
		t.tombstoneLife = cfg.TombstoneRetention
	}
}

func (t *tableModel) syncsEveryWrite() bool {
	return !slices.ContainsFunc(t.configs, func(c store.Config) bool {
		return c.FlushRecords > 1 || c.FlushRecords == 0 && c.FlushInterval > 0
	})
}

// end is where the last acknowledged write ends. Cursors that a trim has carried may lie beyond it.
func (t *tableModel) end() int64 {
	if t.acked == 0 {
		return 0
	}
	return t.writes[t.acked-1].end
}

// acknowledge records that the write in flight has succeeded.
func (t *tableModel) acknowledge() {
	t.acked = len(t.writes)
	if t.syncsEveryWrite() {
		t.synced = t.acked
	}
	if limit := t.configs[0].FlushRecords; limit > 0 && len(t.configs) == 1 {
		// Fewer than limit records may be unsynced.
		for i := t.acked; i > t.synced; i-- {
			limit -= int64(len(t.writes[i-1].records))
			if limit <= 0 {
				t.synced = i
			}
		}
	}
}

// permitRetention raises startLimit as far as the table's retention may go at this time.
func (t *tableModel) permitRetention(now time.Time) {
	for _, cfg := range t.configs {
		if cfg.RetentionBytes > 0 {
			t.startLimit = math.MaxInt64
		} else if cfg.RetentionTime > 0 {
			t.startLimit = max(t.startLimit, t.firstUnexpired(now, cfg.RetentionTime))
		}
	}
}

// firstUnexpired returns the offset of the first record that is surely in the log and still young.
func (t *tableModel) firstUnexpired(now time.Time, retention time.Duration) int64 {
	log := t.log(t.acked, t.start)
	for r := range log.visible() {
		if log.mustKeep(r, math.MaxInt64) && now.Sub(r.Time) <= retention {
			return r.Offset
		}
	}
	return math.MaxInt64
}

// A logModel is a table at one instant: some of its writes, from some offset on.
type logModel struct {
	table   *tableModel
	start   int64
	records []*record // in offset order, with those below start
	last    map[string]*record
	erased  map[string]*record // each key's last erasure
	cursors map[string]store.Position
}

func (t *tableModel) log(writes int, start int64) *logModel {
	l := &logModel{
		table: t, start: start,
		last: map[string]*record{}, erased: map[string]*record{}, cursors: map[string]store.Position{},
	}
	for _, w := range t.writes[:writes] {
		if w.cursor != "" {
			l.cursors[w.cursor] = w.position
		}
		for i := range w.records {
			r := &w.records[i]
			l.records, l.last[r.Key] = append(l.records, r), r
			if r.erases {
				l.erased[r.Key] = r
			}
		}
	}
	return l
}

// at returns the record with this offset, or nil.
func (l *logModel) at(offset int64) *record {
	i, found := slices.BinarySearchFunc(l.records, offset, func(r *record, o int64) int { return int(r.Offset - o) })
	if !found {
		return nil
	}
	return l.records[i]
}

// hides reports whether r was trimmed or erased.
func (l *logModel) hides(r *record) bool {
	erasure := l.erased[r.Key]
	return r.Offset < l.start || erasure != nil && r.Offset < erasure.Offset
}

// visible yields the records that a reader may be given.
func (l *logModel) visible() iter.Seq[*record] {
	return func(yield func(*record) bool) {
		for _, r := range l.records {
			if !l.hides(r) && !yield(r) {
				return
			}
		}
	}
}

// mustKeep reports whether a visible record is one that no cleaning can have removed yet.
func (l *logModel) mustKeep(r *record, elapsed time.Duration) bool {
	switch {
	case !l.table.compacts && !r.erases:
		return true
	case l.last[r.Key] != r:
		return false
	}
	return !r.Deleted || elapsed-r.written < l.table.tombstoneLife.Truncate(time.Millisecond)
}

// A state is each live key's record.
type state map[string]store.Record

// fold returns the state made by those visible records that include accepts.
func (l *logModel) fold(include func(*record) bool) state {
	s := state{}
	for r := range l.visible() {
		if include(r) {
			s.apply(r.Record)
		}
	}
	return s
}

func (l *logModel) state() state { return l.fold(func(*record) bool { return true }) }

func (s state) apply(r store.Record) {
	if r.Deleted {
		delete(s, r.Key)
	} else {
		s[r.Key] = r
	}
}

// under returns the records of the keys with this prefix, in key order.
func (s state) under(prefix string) []store.Record {
	var records []store.Record
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if strings.HasPrefix(key, prefix) {
			records = append(records, s[key])
		}
	}
	return records
}
