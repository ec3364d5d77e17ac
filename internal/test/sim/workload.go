package sim

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/foldlog/foldlog/store"
)

var tableNames = []string{"one", "two", sourceTable, entityTable}

// isFolded reports whether a table feeds the projection or the aggregate, so that it must lose no event.
func isFolded(table string) bool { return table == sourceTable || table == entityTable }

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// randomPlan makes a run out of a seed. Each run leaves out some kinds of step and of hazard
// altogether, since a rare state is often one that a common step keeps undoing.
func randomPlan(seed uint64) plan {
	rng := rand.New(rand.NewPCG(seed, 0))
	p := plan{
		seed:          seed,
		windows:       rng.IntN(5) == 0,
		extraDirs:     pick(rng, nil, nil, []string{"/disk2/foldlog"}),
		cleanerMemory: pick[int64](rng, 0, 0, tinyOffsetMap),
		indexMemory:   pick[int64](rng, 0, 600, 3000), // These hold a few records, and a few dozen.
		openFiles:     pick(rng, 0, 0, 1, 5),
		mappings:      pick(rng, 0, 0, 1, 6),
		hazards: hazards{
			failOdds:      pick(rng, 0, 0, 0.005, 0.02),
			failAgainOdds: pick(rng, 0, 0.1, 0.5),
			deathOdds:     pick(rng, 0, 0.002, 0.01),
			lackOdds:      pick(rng, 0, 0, 0.1, 0.5),
			peekOdds:      pick(rng, 0, 0.1),
			meddleOdds:    pick(rng, 0, 0.3),
			forkOdds:      pick(rng, 0, 0.02, 0.1),
			recoveryForks: pick(rng, 0, 0.1),
		},
	}
	if p.openFiles > 0 {
		// Any call may then sync another file, under locks that a nested step would wait for.
		p.peekOdds, p.meddleOdds = 0, 0
	}
	var bag []func(name string) step
	for _, kind := range stepKinds(rng, p.windows) {
		for range kind.weight * pick(rng, kind.least, 1, 1, 3) {
			bag = append(bag, kind.make)
		}
	}
	names := pick(rng, tableNames, tableNames[:1], tableNames[:1], tableNames[:2], tableNames[2:3], tableNames[3:])
	for range 50 + rng.IntN(250) {
		name := pick(rng, names...)
		p.script = append(p.script, restartIfTroubled, create(name, randomConfig(rng, name)), pick(rng, bag...)(name))
	}
	return p
}

type stepKind struct {
	weight int
	least  int // 0 if a run may do without it
	make   func(table string) step
}

func stepKinds(rng *rand.Rand, windows bool) []stepKind {
	always := func(s step) func(string) step { return func(string) step { return s } }
	onAny := func(s tableStep) func(string) step { return func(name string) step { return on(name, s) } }
	unlessFolded := func(s tableStep) func(string) step {
		return func(name string) step {
			switch name {
			case sourceTable:
				return on(name, pick(rng, project, project, consume))
			case entityTable:
				return on(name, withSnapshots(pick(rng, execute, execute, loadEntities, trimEntities)))
			}
			return on(name, s)
		}
	}
	kinds := []stepKind{
		{30, 1, onAny(writeBatch)},
		{4, 0, onAny(putLarge)},
		{3, 0, onAny(writeMany)},
		{6, 0, onAny(clean)},
		{4, 0, onAny(retain)},
		{3, 0, onAny(snapshot)},
		{3, 0, onAny(index)},
		{2, 0, onAny(merge)},
		{3, 0, onAny(flush)},
		{2, 0, onAny(roll)},
		{2, 0, onAny(tidy)},
		{1, 0, always(checkStore)},
		{2, 0, onAny(compact)},
		{1, 0, onAny(syncTable)},
		{2, 0, onAny(passDeadline)},
		{6, 0, onAny(follow)},
		{2, 0, onAny(followAnew)},
		{1, 0, onAny(followToEnd)},
		{3, 0, onAny(openView)},
		{1, 1, always(closeView)},
		{2, 0, unlessFolded(trimSomewhere)},
		{8, 1, unlessFolded(nothing)},
		{1, 0, unlessFolded(sometimes(drop))},
		{2, 0, func(name string) step { return on(name, configure(randomConfig(rng, name))) }},
		{6, 0, func(string) step { return passTime(randomJump(rng)) }},
		{1, 0, always(closeStore)},
		{1, 0, always(killProcess)},
		{1, 1, always(keepCaches)},
		{1, 0, always(spoilCaches)},
		{1, 0, always(cutPower)},
		{1, 0, func(string) step { return fillDisk(pick[int64](rng, 0, 0, 512, 1024, 4096)) }},
		{3, 1, always(makeRoom)},
		{1, 1, func(string) step { return pick(rng, backUp, copyFiles) }},
		{1, 0, always(restore)},
		{1, 0, always(ruinCopy)},
		{6, 0, func(string) step { return pick(rng, lease, lease, lease, reap, reap, readLeases, saveLeases) }},
	}
	if !windows { // There, a file that another process has open cannot be replaced.
		kinds = append(kinds, stepKind{2, 0, always(readAsFollower)}, stepKind{5, 0, raceFollower}, stepKind{1, 0, onAny(loseFile)})
	}
	return kinds
}

func nothing(*run, *store.Table, *tableModel) error { return nil }

func sometimes(s tableStep) tableStep {
	return func(r *run, table *store.Table, t *tableModel) error {
		if r.oneIn(2) {
			return nil
		}
		return s(r, table, t)
	}
}

func randomConfig(rng *rand.Rand, table string) store.Config {
	const s = time.Second
	cfg := store.Config{
		KeepHistory:        rng.IntN(4) == 0,
		RetentionTime:      pick(rng, 0, 0, 0, 20*s),
		RetentionBytes:     pick[int64](rng, 0, 0, 0, 0, 3000),
		SegmentBytes:       pick[int64](rng, 1024, 1024, 2048, 4096, 64<<10),
		SegmentAge:         pick(rng, 0, 0, 10*s),
		SegmentJitter:      pick(rng, 0, 5*s),
		IndexBytes:         pick[int64](rng, 0, 0, 0, 48),
		IndexInterval:      pick[int64](rng, 0, 1, 300),
		MinDirtyRatio:      pick(rng, 0, 0.01, 0.01),
		MinCompactionLag:   pick(rng, 0, 0, 0, 2*s),
		MaxCompactionLag:   pick(rng, 0, 0, 8*s),
		TombstoneRetention: pick(rng, time.Millisecond, time.Millisecond, 5*s, time.Hour),
		Compression:        pick(rng, "", "", "", "", "", "", "gzip", "snappy", "lz4", "zstd"),
	}
	if rng.IntN(3) == 0 {
		cfg.FlushRecords, cfg.FlushInterval = pick[int64](rng, 0, 1, 10), pick(rng, 0, 2*s, 2*s)
	}
	if isFolded(table) {
		cfg.KeepHistory, cfg.RetentionTime, cfg.RetentionBytes = true, 0, 0
	}
	if table == entityTable {
		cfg.TombstoneRetention = math.MaxInt64
	}
	return cfg
}

func randomJump(rng *rand.Rand) time.Duration {
	const s = time.Second
	return pick(rng, 2*time.Millisecond, s, s, 4*s, 4*s, 4*s, 15*s, 15*s, -10*s, 48*time.Hour, -24*time.Hour)
}

func passTime(d time.Duration) step {
	return func(r *run) error {
		r.note("the clock moves by %v", d)
		r.disk.Clock().Advance(d)
		return nil
	}
}

// restartIfTroubled does, sooner or later, what an operator would about a table that has stopped.
func restartIfTroubled(r *run) error {
	for _, t := range r.model.tables {
		if (t.troubled || r.troubled) && r.oneIn(8) {
			return pick(r.rng, closeStore, killProcess, cutPower)(r)
		}
	}
	return nil
}

// stepAfterCrash picks some work for the table that a crash has interrupted.
func (r *run) stepAfterCrash(interrupted *tableModel) step {
	name := tableNames[0]
	if interrupted != nil {
		name = interrupted.name
	}
	return on(name, pick(r.rng, writeBatch, writeBatch, roll, clean, compact, follow, follow))
}
