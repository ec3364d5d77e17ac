package sim

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

const one = "one"

// small rolls after about three values, and cleans whenever there is something to clean.
var small = store.Config{SegmentBytes: 1 << 10, IndexInterval: 1, MinDirtyRatio: 0.01, TombstoneRetention: time.Millisecond}

var keepsHistory = smallWith(func(c *store.Config) { c.KeepHistory = true })

func smallWith(edit func(*store.Config)) store.Config {
	cfg := small
	edit(&cfg)
	return cfg
}

// onOne makes steps on the table that the scripts use.
func onOne(tableSteps ...tableStep) []step {
	var steps []step
	for _, s := range tableSteps {
		steps = append(steps, on(one, s))
	}
	return steps
}

var entityConfig = store.Config{KeepHistory: true, SegmentBytes: 1 << 10, FlushRecords: 100, TombstoneRetention: math.MaxInt64}

func onEntities(tableSteps ...tableStep) (steps []step) {
	for _, s := range tableSteps {
		steps = append(steps, on(entityTable, withSnapshots(s)))
	}
	return steps
}

// filled creates a table of a few segments, with overwritten values, a tombstone and a cursor.
func filled(cfg store.Config, more ...tableStep) []step {
	const size = 200
	return slices.Concat([]step{create(one, cfg)}, onOne(
		moveCursor, put("a/0", size), put("a/1", size), put("b/0", size), follow,
		put("a/0", size), put("c", size), put("d", size), remove("a/1", false), put("b/0", size), put("a/2", size),
	), onOne(more...))
}

// scripts are short, so that every one of their file operations can be tried with every hazard.
func scripts() map[string]plan {
	buffered := smallWith(func(c *store.Config) { c.FlushInterval = time.Second })
	expiring := smallWith(func(c *store.Config) { c.RetentionTime = time.Minute })
	compressed := smallWith(func(c *store.Config) { c.KeepHistory, c.Compression = true, "snappy" })
	zeroed := []step{create(one, store.Config{SegmentBytes: 64 << 10}), on(one, put("c", 17<<10))}
	later := passTime(time.Hour)
	return map[string]plan{
		"first open":      {script: []step{create(one, small)}},
		"create":          {extraDirs: []string{"/disk2/foldlog"}, setup: []step{create("two", small)}, script: []step{create(one, small)}},
		"append":          {setup: filled(small, roll), script: onOne(put("a/0", 600), remove("c", false), moveCursor)},
		"roll":            {setup: filled(small), script: onOne(put("a/3", 800), put("a/4", 10))},
		"buffered writes": {setup: filled(buffered), script: append(onOne(put("c", 10), put("d", 800), put("c", 9)), later, on(one, flush))},
		"swap":            {setup: filled(small, roll), script: onOne(clean)},
		"tombstone":       {setup: append(filled(small, compact), later), script: onOne(clean)},
		"retention":       {setup: append(filled(expiring), later), script: onOne(retain)},
		"trim":            {setup: filled(buffered), script: onOne(trimBefore(6), trimAll)},
		"snapshot":        {setup: filled(small, snapshot, put("c", 10)), script: onOne(snapshot)},
		"erasure":         {setup: filled(keepsHistory, remove("a/0", true), remove("a/1", true), remove("b/0", true)), script: onOne(compact)},
		"configure":       {setup: filled(buffered), script: onOne(configure(compressed), put("c", 10))},
		"drop":            {setup: filled(small, snapshot), script: []step{on(one, drop), create(one, compressed)}},
		"close and open":  {setup: filled(buffered), script: []step{closeStore, on(one, put("c", 10))}},
		"recovery":        {setup: filled(buffered, put("c", 100)), script: []step{killProcess, on(one, roll)}},
		"zeros ahead":     {setup: zeroed, script: []step{on(one, put("d", 600)), closeStore, on(one, roll)}},
		"long batch":      {setup: zeroed, script: onOne(writeMany, put("c", 10))},
		"aggregate": {
			setup:  append([]step{create(entityTable, entityConfig)}, onEntities(put("c", 10), put("c", 10), put("d", 10), trimAllEntities, remove("d", true), put("c", 10))...),
			script: onEntities(trimAllEntities),
		},
		"consumer": {
			setup:  []step{create(sourceTable, store.Config{KeepHistory: true, SegmentBytes: 1 << 10, FlushRecords: 100}), on(sourceTable, put("a", 10))},
			script: []step{on(sourceTable, consume), on(sourceTable, put("c", 40)), on(sourceTable, remove("d", false)), on(sourceTable, consumeFailing(1))},
		},
		"projection": {
			setup:  []step{create(sourceTable, store.Config{KeepHistory: true, SegmentBytes: 1 << 10, FlushRecords: 100}), on(sourceTable, project)},
			script: []step{on(sourceTable, put("c", 40)), on(sourceTable, remove("d", false)), on(sourceTable, project)},
		},
	}
}

// eachScript runs a test for each script, on Unix and as on Windows.
func eachScript(t *testing.T, test func(*testing.T, plan)) {
	t.Helper()
	seed := testutil.Seed(t)
	for name, p := range scripts() {
		for _, p.windows = range []bool{false, true} {
			p.seed = seed
			t.Run(fmt.Sprintf("%s/windows=%t", name, p.windows), func(t *testing.T) { test(t, p) })
		}
	}
}

func mustSimulate(t *testing.T, p plan) outcome {
	t.Helper()
	got, err := simulate(p)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// failInTurn runs a plan once for each call of its script, with that call suffering a fault.
func failInTurn(t *testing.T, p plan, fault simfs.Fault) {
	t.Helper()
	p.fault = fault
	for p.call = 1; mustSimulate(t, p).calls >= p.call; p.call++ {
		p.seed++
	}
	require.Greater(t, p.call, 3, "the script hardly touches the disk")
}

func TestCrashAtEveryFileOperationAndAgainInRecovery(t *testing.T) {
	eachScript(t, func(t *testing.T, p plan) {
		p.hazards = hazards{peekOdds: 1, forkOdds: 1, everyCrash: true}
		if !p.windows && !testing.Short() {
			p.recoveryForks = 1
		}
		crashes := mustSimulate(t, p).crashes
		require.Greater(t, crashes, 12)
		t.Log(crashes, "crashes")
	})
}

func TestEveryCallFailsInTurn(t *testing.T) {
	eachScript(t, func(t *testing.T, p plan) {
		p.script = append(p.script, on(one, writeBatch))
		failInTurn(t, p, simfs.Fail)
		if !p.windows && !testing.Short() {
			failInTurn(t, p, simfs.FailLate)
		}
	})
}

// The steps that follow must work with no reopening.
func TestEveryCallLacksADescriptorInTurn(t *testing.T) {
	eachScript(t, func(t *testing.T, p plan) {
		p.script = append(p.script, onOne(writeBatch, compact, writeBatch)...)
		failInTurn(t, p, simfs.Lack)
	})
}

// Once there is room, the steps that the disk refused must work without a reopening.
func TestDiskFillsAtEveryPointAndWorkResumes(t *testing.T) {
	eachScript(t, func(t *testing.T, p plan) {
		script := p.script
		for room := int64(0); room <= 4<<10; room += simfs.SectorSize {
			p.script = slices.Concat([]step{fillDisk(room)}, script, []step{makeRoom}, onOne(writeBatch, compact))
			p.forkOdds = 0.05
			mustSimulate(t, p)
		}
	})
}

func TestFullDiskStillOpensTrimsConfiguresAndDrops(t *testing.T) {
	expiring := smallWith(func(c *store.Config) { c.RetentionTime = time.Minute })
	full, seed := fillDisk(0), testutil.Seed(t)
	for i, stop := range []step{closeStore, killProcess, cutPower} {
		got := mustSimulate(t, plan{
			seed: seed + uint64(i), extraDirs: []string{"/disk2/foldlog"},
			setup: append([]step{create("two", small)}, filled(small)...),
			script: []step{
				full, on(one, put("c", 800)), stop, full, on(one, trimBefore(4)), full, on(one, configure(expiring)),
				passTime(time.Hour), full, on(one, retain), on(one, expectNoKeys), full, on(one, drop),
			},
		})
		require.Contains(t, fmt.Sprint(got.trace), store.ErrNoSpace.Error())
	}
}

func expectNoKeys(_ *run, table *store.Table, _ *tableModel) error {
	if n := table.Stats().Keys; n != 0 {
		return violation("%d keys are left", n)
	}
	return nil
}
