package sim

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// narrowRun draws many steps from a few kinds, and so meets quickly what a random run seldom does.
type narrowRun struct {
	name   string
	plan   plan // Its setup is kept, and its script is the steps to draw from.
	length int
}

// loseToARestore makes changes that mirrors begin to read, and that a restore then undoes.
func loseToARestore(changes ...tableStep) step {
	return func(r *run) error {
		return r.perform(slices.Concat(
			[]step{on(one, followAnew), pick(r.rng, backUp, copyFiles)}, onOne(changes...),
			[]step{on(one, followAnew), restore, on(one, writeBatch), on(one, followToEnd)},
		)...)
	}
}

func narrowRuns() []narrowRun {
	const s = time.Second
	eraseAny := func(r *run, table *store.Table, t *tableModel) error { return remove(r.anyKey(), true)(r, table, t) }
	deleteAny := func(r *run, table *store.Table, t *tableModel) error { return remove(r.anyKey(), false)(r, table, t) }
	forgetATombstone := func(r *run) error {
		return r.perform(on(one, snapshot), keepCaches, on(one, deleteAny), on(one, compact), passTime(s), on(one, compact), outdateRuns, on(one, writeBatch))
	}
	trimALittle := func(r *run, table *store.Table, t *tableModel) error {
		return trimBefore(min(t.start+1, table.Stats().EndOffset))(r, table, t)
	}
	deadlined := smallWith(func(c *store.Config) { c.MaxCompactionLag, c.MinDirtyRatio = 8*s, 0.99 })
	return []narrowRun{
		{"restores under lagging readers", plan{
			setup: filled(small),
			script: []step{
				on(one, writeBatch), on(one, follow), on(one, openView), loseToARestore(writeBatch, writeBatch, compact),
				loseToARestore(eraseAny), loseToARestore(trimSomewhere),
			},
		}, 6},
		{"restores under a follower", plan{
			setup:  filled(small),
			script: append(onOne(writeBatch, compact, snapshot, trimALittle, trimSomewhere), backUp, copyFiles, restore, readAsFollower, readAsFollower, passTime(s)),
		}, 40},
		{"erasures under lagging readers", plan{
			setup:  filled(keepsHistory),
			script: append(onOne(writeBatch, writeBatch, eraseAny, compact, follow, follow, followAnew, trimALittle), passTime(s)),
		}, 60},
		{"retention beside cleaning", plan{
			setup:  filled(deadlined),
			script: append(onOne(writeBatch, writeBatch, putLarge, roll, roll, passDeadline), passTime(time.Hour), passTime(-24*time.Hour)),
		}, 40},
		{"runs and merges", plan{
			indexMemory: 3000, setup: filled(smallWith(func(c *store.Config) { c.MaxCompactionLag, c.FlushInterval = 8*s, time.Hour })),
			script: append(
				onOne(writeBatch, writeBatch, writeBatch, deleteAny, eraseAny, snapshot, snapshot, snapshot, index, merge, clean, trimALittle, passDeadline),
				cutPower, forgetATombstone,
			),
		}, 50},
		{"copies and lost files", plan{
			extraDirs: []string{"/disk2/foldlog"}, setup: append([]step{create("two", small)}, filled(small)...),
			script: []step{on(one, loseFile), on("two", loseFile), ruinCopy},
		}, 2},
		{"leases", plan{
			script:  []step{lease, lease, lease, reap, reap, readLeases, saveLeases, closeStore, passTime(4 * s), passTime(15 * s), passTime(-10 * s)},
			hazards: hazards{forkOdds: 0.02, failOdds: 0.005},
		}, 40},
		{"a projection", plan{
			setup:   []step{create(sourceTable, store.Config{KeepHistory: true, SegmentBytes: 2 << 10})},
			script:  []step{on(sourceTable, writeMany), on(sourceTable, writeBatch), on(sourceTable, writeMany), on(sourceTable, project)},
			hazards: hazards{forkOdds: 0.05},
		}, 10},
		{"a consumer", plan{
			setup:   []step{create(sourceTable, store.Config{KeepHistory: true, SegmentBytes: 2 << 10, FlushRecords: 100})},
			script:  []step{on(sourceTable, writeBatch), on(sourceTable, writeBatch), on(sourceTable, consume), on(sourceTable, consume), cutPower, backUp, restore},
			hazards: hazards{forkOdds: 0.05, deathOdds: 0.01},
		}, 15},
		{"an aggregate", plan{
			setup:  []step{create(entityTable, entityConfig)},
			script: append(onEntities(writeBatch, execute, execute, execute, trimEntities, trimAllEntities, loadEntities), cutPower, copyFiles, restore),
		}, 25},
	}
}

func TestNarrowRuns(t *testing.T) {
	seeds := uint64(30)
	if testing.Short() {
		seeds = 3
	}
	first := testutil.Seed(t)
	for _, narrow := range narrowRuns() {
		t.Run(narrow.name, func(t *testing.T) {
			for seed := first; seed-first < seeds; seed++ {
				p, rng := narrow.plan, rand.New(rand.NewPCG(seed, 0))
				p.seed, p.script = seed, nil
				for range narrow.length {
					p.script = append(p.script, pick(rng, narrow.plan.script...))
				}
				if _, err := simulate(p); err != nil {
					t.Fatalf("%v\nreplay this run with FOLDLOG_SEED=%d", err, seed)
				}
			}
		})
	}
}
