package sim

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/engine/manager"
	tables "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
)

// tinyOffsetMap holds two or three keys, so that a cleaning takes many rounds.
const tinyOffsetMap = 80

func engine(t *store.Table) *tables.Table { return (*tables.Table)(t) }

// job makes a step of background work that changes nothing a reader can see.
func job(name string, needsRoom bool, work func(*tables.Table) error) tableStep {
	return func(r *run, table *store.Table, t *tableModel) error {
		r.note("%s %s", name, t.name)
		r.attempt.needsRoom = needsRoom
		return work(engine(table))
	}
}

func stepOf(j tables.Job) func(*tables.Table) error {
	return func(t *tables.Table) error { return t.Step(j) }
}

var (
	clean = job("clean", true, stepOf(tables.JobClean))
	tidy  = job("tidy", true, stepOf(tables.JobSweep))
	index = job("index", true, stepOf(tables.JobIndex))
	merge = job("merge", true, stepOf(tables.JobMerge))
	flush = job("flush", false, stepOf(tables.JobFlush))
	roll  = job("roll", true, (*tables.Table).Roll)
)

func checkStore(r *run) error {
	r.note("check the store")
	(*manager.Manager)(r.store).Check()
	return nil
}

func syncTable(r *run, table *store.Table, t *tableModel) error {
	r.note("sync %s", t.name)
	err := table.Sync()
	if err == nil {
		t.synced = t.acked
	}
	return err
}

func retain(r *run, table *store.Table, t *tableModel) error {
	r.note("retain %s", t.name)
	cfg := table.Config()
	r.attempt.needsRoom = cfg.MaxCompactionLag > 0 // That rolls for the cleaner's sake.
	t.permitRetention(r.disk.Clock().Now())
	before := table.Stats()
	if err := engine(table).Step(tables.JobRetain); err != nil {
		return err
	}
	after := table.Stats()
	if cfg.RetentionTime == 0 && after.StartOffset > before.StartOffset && after.Bytes < cfg.RetentionBytes {
		return violation("retention leaves %s with %d bytes, not %d", t.name, after.Bytes, cfg.RetentionBytes)
	}
	return nil
}

func trimBefore(offset int64) tableStep {
	return func(r *run, table *store.Table, t *tableModel) error {
		r.note("trim %s before %d", t.name, offset)
		t.startLimit = max(t.startLimit, offset)
		err := table.TrimBefore(r.ctx, offset)
		if err == nil && offset > t.start {
			t.start, t.ackedStart = offset, offset
		}
		return err
	}
}

func trimAll(r *run, table *store.Table, t *tableModel) error {
	return trimBefore(table.Stats().EndOffset)(r, table, t)
}

func trimSomewhere(r *run, table *store.Table, t *tableModel) error {
	end := table.Stats().EndOffset
	return trimBefore(pick(r.rng, end, r.rng.Int64N(end+1), t.start+r.rng.Int64N(end-t.start+1)))(r, table, t)
}

// compact also checks that it leaves no erased value in any file.
func compact(r *run, table *store.Table, t *tableModel) error {
	r.note("compact %s", t.name)
	r.attempt.needsRoom = true
	t.permitRetention(r.disk.Clock().Now())
	erased := t.log(t.acked, t.start).erased
	if err := table.Compact(r.ctx); err != nil {
		return err
	}
	return r.checkPastIsGone(t, erased)
}

// passDeadline waits out max.compaction.lag.ms and runs one check, after which no file may have a
// value that was erased, nor one that was overwritten or deleted unless history is kept. The log's start
// may move all the while.
func passDeadline(r *run, table *store.Table, t *tableModel) error {
	cfg, clock := table.Config(), r.disk.Clock()
	if cfg.MaxCompactionLag == 0 || len(t.configs) > 1 {
		return nil
	}
	r.note("pass the deadline of %s", t.name)
	r.hazards.meddleOdds, r.attempt.needsRoom = 0, true
	defer func() { r.hazards.meddleOdds = r.plan.meddleOdds }()
	if r.oneIn(2) {
		r.attempt.meddler = trimOldestSegment
	}
	// A clock that was set back by less than twice the lag may delay the deadline by as much. A longer
	// step must not.
	wait := cfg.MaxCompactionLag + time.Millisecond
	if setBack := r.model.latest.Sub(clock.Now()); setBack > 0 {
		if err := r.runCheck(table, t); err != nil {
			return err
		}
		wait += min(setBack, cfg.MaxCompactionLag)
	}
	clock.Advance(wait)
	r.readClock()
	if err := r.runCheck(table, t); err != nil {
		return err
	}
	if err := table.Stats().Err; r.nothingKeepsFiles(t) && err != nil && strings.Contains(err.Error(), "max.compaction.lag.ms") {
		return violation("the deadline is met, but Stats says: %v", err)
	}
	if r.attempt.meddler == nil { // A trim that comes after the index's steps waits for the next check.
		if err := r.checkKeysAreGone(table, t); err != nil {
			return err
		}
	}
	log := t.log(t.acked, t.start)
	if cfg.KeepHistory {
		return r.checkPastIsGone(t, log.erased)
	}
	return r.checkPastIsGone(t, log.last)
}

func (r *run) runCheck(table *store.Table, t *tableModel) error {
	t.permitRetention(r.disk.Clock().Now())
	e := engine(table)
	return errors.Join(e.Step(tables.JobRetain), e.Step(tables.JobClean), e.Step(tables.JobIndex), e.Step(tables.JobMerge), e.Step(tables.JobSweep))
}

// trimOldestSegment does what retention does to a busy table.
func trimOldestSegment(r *run, table *store.Table, t *tableModel) error {
	closed := engine(table).States().Last().Set.Meta.Closed
	if len(closed) == 0 {
		return nil
	}
	return trimBefore(closed[0].End)(r, table, t)
}

// nothingKeepsFiles reports whether no reader and no failed call may have kept an old file of a table.
func (r *run) nothingKeepsFiles(t *tableModel) bool {
	return len(r.views) == 0 && !t.troubled && !r.attempt.faulted
}

// checkPastIsGone checks that no file has a value older than these records, unless a reader or a
// failed call may have kept one.
func (r *run) checkPastIsGone(t *tableModel, records map[string]*record) error {
	if len(records) == 0 || !r.nothingKeepsFiles(t) {
		return nil
	}
	files := r.disk.Files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		for _, key := range keys {
			rec := records[key]
			if rec == nil {
				continue
			}
			if serial := firstSerial(files[name], valueMark(t.name, key), t.born); serial < rec.serial {
				return violation("value %d of key %q is still in %s, despite %s", serial, key, name, describe(rec.Record))
			}
		}
	}
	return nil
}

// firstSerial returns the lowest serial above floor among the values in data that start with mark.
func firstSerial(data []byte, mark string, floor int) int {
	first := math.MaxInt
	for _, after := range bytes.Split(data, []byte(mark))[1:] {
		digits, _, whole := bytes.Cut(after, []byte(">"))
		if serial, err := strconv.Atoi(string(digits)); whole && err == nil && serial > floor {
			first = min(first, serial)
		}
	}
	return first
}
