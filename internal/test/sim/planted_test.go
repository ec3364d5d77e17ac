package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// forgetful is an engine that leaves out one kind of call on some files: the call reports success
// and does nothing.
type forgetful struct {
	vfs.FS
	kind  simfs.Kind
	paths *regexp.Regexp
}

func (f forgetful) skips(kind simfs.Kind, path string) bool {
	return kind == f.kind && f.paths.MatchString(path)
}

func (f forgetful) SyncDir(dir string) error {
	if f.skips(simfs.OpSyncDir, dir) {
		return nil
	}
	return f.FS.SyncDir(dir)
}

func (f forgetful) OpenDir(name string) (vfs.Dir, error) {
	dir, err := f.FS.OpenDir(name)
	if err == nil && f.skips(simfs.OpSyncDir, name) {
		dir = unsyncedDir{dir}
	}
	return dir, err
}

type unsyncedDir struct{ vfs.Dir }

func (unsyncedDir) Sync() error { return nil }

func (f forgetful) Remove(name string) error {
	if f.skips(simfs.OpRemove, name) {
		return nil
	}
	return f.FS.Remove(name)
}

func (f forgetful) Edit(name string) (vfs.File, error)   { return f.wrap(f.FS.Edit, name) }
func (f forgetful) Create(name string) (vfs.File, error) { return f.wrap(f.FS.Create, name) }

func (f forgetful) wrap(open func(string) (vfs.File, error), name string) (vfs.File, error) {
	file, err := open(name)
	if err == nil && f.skips(simfs.OpSync, name) {
		file = unsyncedFile{file}
	}
	return file, err
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }

func TestOmittedCallsAreCaught(t *testing.T) {
	for _, bug := range []struct {
		name, script string
		kind         simfs.Kind
		paths        string
	}{
		{"a write is acknowledged without a sync", "append", simfs.OpSync, `\.log$`},
		{"a table's directory is not synced", "roll", simfs.OpSyncDir, `one-0$`},
		{"the store's directory is not synced", "drop", simfs.OpSyncDir, `store$`},
		{"metadata is renamed before it is synced", "trim", simfs.OpSync, `meta\.tmp$`},
		{"the manifest is renamed before it is synced", "create", simfs.OpSync, `manifest\.tmp$`},
		{"a cleaned segment is swapped in before it is synced", "swap", simfs.OpSync, `\.log\.\d+\.swap$`},
		{"a segment with erased values is not removed", "erasure", simfs.OpRemove, `\.log$`},
	} {
		t.Run(bug.name, func(t *testing.T) {
			p := scripts()[bug.script]
			p.hazards = hazards{forkOdds: 1, everyCrash: true}
			p.sabotage = func(fsys vfs.FS) vfs.FS { return forgetful{fsys, bug.kind, regexp.MustCompile(bug.paths)} }
			_, err := simulate(p)
			require.ErrorIs(t, err, ErrViolation)
			t.Log(verdict(err.Error()))
		})
	}
}

// verdict returns the last broken promise in a run's report.
func verdict(report string) string {
	line, _, _ := strings.Cut(report[max(strings.LastIndex(report, ErrViolation.Error()), 0):], "\n")
	return line
}

// plantedBugs each replace one piece of the engine's source. A bug's own hunter goes first, which saves time.
var plantedBugs = []struct{ name, hunter, file, right, wrong string }{
	{
		"the recovery point moves before the sync", inLeases, "internal/storage/partition/syncer.go",
		"	if err := t.file.Sync(); err != nil {",
		"	_ = s.recovery.update(func(p *logmeta.RecoveryPoint) { p.Advance(&t.Summary, t.logEnd) })\n	if err := t.file.Sync(); err != nil {",
	},
	{
		"writes go on after a failed sync", failingCalls, "internal/storage/partition/syncer.go",
		"	if err := t.file.Sync(); err != nil {\n		return s.stop(err)",
		"	if err := t.file.Sync(); err != nil {\n		return err",
	},
	{
		"a failed writeback is ignored", failingCalls, "internal/storage/partition/syncer.go",
		"return s.stop(file.StartWriteback(size))", "_ = file.StartWriteback(size)\n	return nil",
	},
	{
		"recovery trusts the page cache", inRandomRuns, "internal/storage/partition/recover.go",
		"copyRange(in.file, synced, in.file, synced, tail.Size-synced)", "error(nil)",
	},
	{
		"a tombstone goes before its time", inNarrowRuns, "internal/storage/cleaner/rewrite.go",
		"r.now + r.settings.TombstoneRetention.Milliseconds()", "r.now",
	},
	{
		"a tombstone goes before the values that it covers", expiredTombstone, "internal/storage/cleaner/plan.go",
		"case tombstone && expired && r.meta.Cleaning.CanDropTombstone(it.Offset, b.NextOffset(), it.Erases()):", "case tombstone:",
	},
	{
		"stale runs are trusted", inRuns, "internal/storage/keyindex/files.go",
		"if log.Meta.Cleaning.MayMissDelete(end) {", "if false {",
	},
	{
		"a saved run has only the last version of each key", inNarrowRuns, "internal/storage/keyindex/save.go",
		"range slices.Backward(entries) {", "range slices.Backward(entries[:min(len(entries), 1)]) {",
	},
	{
		"a run is saved of records that are not synced", inRuns, "internal/engine/state/indexer.go",
		"if err := x.MakeDurable(); err != nil {", "if err := error(nil); err != nil {",
	},
	{
		"a merge drops a tombstone that hides an older run's value", expiredTombstone, "internal/storage/keyindex/merge.go",
		"needed := m.keptAny || !m.oldest", "needed := m.keptAny",
	},
	{
		"a merge takes a key's versions newest first", inRuns, "internal/storage/keyindex/merge.go",
		"open[i].rank < open[i+1].rank", "open[i].rank > open[i+1].rank",
	},
	{
		"a key that has left the log stays in the runs", inRuns, "internal/storage/keyindex/plan.go",
		"case meta.Settings.MaxCompactionLag > 0:", "case false:",
	},
	{
		"a subscriber is not told of an expired tombstone", expiredTombstone, "internal/engine/changes/gaps.go",
		"marks.MayMissDelete(max(p.at, p.floor))", "false",
	},
	{
		"a position is accepted from another history", inNarrowRuns, "internal/engine/changes/gaps.go",
		"p.kind != bareOffset && !s.Log().Holds(p.epoch, p.Reach())", "false",
	},
	{
		"a trim passes cursors", inRuns, "internal/engine/table/retention.go",
		"saveCursors(start);", "error(nil);",
	},
	{
		"retention goes by a segment's first time", inRandomRuns, "internal/storage/partition/retention.go",
		"settings.Older(seg.MaxTime,", "settings.Older(seg.FirstTime,",
	},
	{
		"an idle log is not rolled for its deadline", inRuns, "internal/engine/table/compaction.go",
		"cleaner.MustRoll(&active, &s.Set.Settings, now)", "false",
	},
	{
		"a follower does not notice a swap while it opens segments", inRandomRuns, "internal/storage/partition/follower.go",
		"case now.CopyID == in.meta.CopyID && now.Version == in.meta.Version:", "case true:",
	},
	{
		"a projection runs ahead of its source's sync", projectionCrashes, "store/fold/runner.go",
		"r.p.Source.Sync()", "error(nil)",
	},
	{
		"a projection commits inside a batch of its source", inNarrowRuns, "store/fold/runner.go",
		"	if !ev.More {", "	if !ev.More || r.shouldCommit() {",
	},
	{
		"a consumer hands over events that are not synced", consumerCrashes, "store/fold/consumer.go",
		"	}\n	if err := d.Source.Sync(); err != nil {", "	}\n	if err := error(nil); err != nil {",
	},
	{
		"a command takes an absent key for an unwritten one", inNarrowRuns, "store/fold/engine.go",
		"b.Expect(key, commit.UnwrittenSince(end))", "b.Expect(key, max(store.Absent, commit.UnwrittenSince(end)))",
	},
	{
		"an aggregate's events are trimmed before its snapshots are synced", aggregateCrashes, "store/fold/trim.go",
		"a.Snapshots.Sync()", "error(nil)",
	},
	{
		"a position forgets the later records for which its reader skipped some", inNarrowRuns, "internal/engine/changes/position.go",
		"max(p.Offset(), p.floor, p.replacedEnd)", "max(p.Offset(), p.floor)",
	},
	{
		"a position forgets a trim that a backup lacks", inNarrowRuns, "internal/engine/changes/gaps.go",
		"case p.start > s.Start():", "case false:",
	},
	{
		"a backup refuses the positions from before it", inNarrowRuns, "internal/engine/backup/copy.go",
		"meta.Lineage = meta.Lineage[:1+len(later)]", "meta.Lineage = meta.Lineage[:min(1, 1+len(later))]",
	},
	{
		"a follower keeps its index when an older copy is put back", undoneTrim, "internal/engine/state/catchup.go",
		"if log.Meta.Predates(meta) {", "if false {",
	},
	{
		"a new reader gets a gap for an erasure from before it", inNarrowRuns, "internal/engine/changes/position.go",
		", erasedEnd: s.ErasureEnd}", "}",
	},
	{
		"a trim overtakes earlier writes", inNarrowRuns, "internal/storage/logmeta/trims.go",
		"min(m.Trims[i].End, logEnd)", "min(m.Trims[i].Start, logEnd)",
	},
	{
		"a record that was held back is given after its erasure", inNarrowRuns, "internal/engine/changes/deliver.go",
		"if wanted, err := s.notErased(&r.Record); err != nil {", "if wanted, err := true, error(nil); err != nil {",
	},
	{
		"a copy takes the original's disk", inNarrowRuns, "internal/storage/storedir/disk.go",
		`mark.Store == "" ||`, `mark.Store != "" ||`,
	},
	{
		"a copy that is whole keeps the original's paths", inNarrowRuns, "internal/storage/storedir/locate.go",
		"if len(moves) == 0 {", "if len(moves) >= 0 {",
	},
	{
		"a writer goes on without its segment", inNarrowRuns, "internal/storage/partition/watcher.go",
		"w.active.Check(s.fs, w.segment.Size()), ", "",
	},
	{
		"a writer goes on under older metadata", inNarrowRuns, "internal/storage/partition/watcher.go",
		" && found.Version == own.Version && slices.Equal(found.Lineage, own.Lineage)", " || slices.Equal(found.Lineage, own.Lineage)",
	},
	{
		"a lack of descriptors stops a table", lackingDescriptors, "internal/storage/partition/shared.go",
		"		return err\n	}\n	defer dir.Close()", "		return s.stop(err)\n	}\n	defer dir.Close()",
	},
	{
		"a cleaning gives up when retention takes a segment", inRuns, "internal/storage/cleaner/cleaner.go",
		"return errExpired", "return partition.ErrOvertaken",
	},
	{
		"a deadline waits for a clock that was set ahead", inNarrowRuns, "internal/format/settings/settings.go",
		" || Older(now, then, limit)", "",
	},
	{
		"a value outlives its deadline by a moment", inLeases, "internal/engine/state/deadlines.go",
		"return deadline <= now", "return deadline < now",
	},
	{
		"a value is hidden before its deadline", inLeases, "internal/engine/state/deadlines.go",
		"return deadline <= now", "return deadline <= now+1000",
	},
	{
		"a clock that is set back revives a value", inLeases, "internal/engine/state/deadlines.go",
		"if c.sightings.Load().passed(deadline, offset) {", "if false {",
	},
	{
		"a renewed value gets the old one's tombstone", inLeases, "internal/engine/table/expiry.go",
		"live, err = s.IsLatest(key, page[n].Offset, s.End)", "live = true",
	},
	{
		"a deadline that the reaper has passed is never met", inLeases, "internal/engine/table/expiry.go",
		"r.detours = append(r.detours, detour{ExpiryRange: late})", "_ = late",
	},
	{
		"a batch loses its deadlines", inLeases, "store/batch.go",
		"} else if !r.Expires.IsZero() {", "} else if false {",
	},
	{
		"a deadline that was met is reported as missed", inRuns, "internal/engine/table/heldback.go",
		"seg.Size > 0 && s.Set.Meta.Cleaning.IsDirty(seg.End) &&", "seg.Size > 0 &&",
	},
}

// The bugs are planted by matching source text. This test always runs, so that a change to the
// engine cannot disarm one unnoticed.
func TestEveryBugCanStillBePlanted(t *testing.T) {
	for _, bug := range plantedBugs {
		writeOverlay(t, filepath.Join(testutil.Root(), bug.file), bug.right, bug.wrong)
	}
}

// These are the tests that look for the planted bugs.
const (
	inNarrowRuns       = "^TestNarrowRuns$"
	inLeases           = "^TestNarrowRuns$/^leases"
	inRuns             = "^TestNarrowRuns$/^runs_and_merges"
	expiredTombstone   = "^TestExpiredTombstoneMisleads"
	projectionCrashes  = "^TestCrashAtEveryFileOperation/^projection/windows=true"
	consumerCrashes    = "^TestCrashAtEveryFileOperation/^consumer/windows=true"
	aggregateCrashes   = "^TestCrashAtEveryFileOperation/^aggregate/windows=true"
	failingCalls       = "^TestEveryCallFailsInTurn/^long_batch"
	lackingDescriptors = "^TestEveryCallLacksADescriptorInTurn/^roll"
	undoneTrim         = "^TestAFollowerNoticesThatATrimWasUndone"
	inRandomRuns       = "^TestRandomRuns$"
)

// hunters are tried in turn, should a change to the simulator hide a bug from its own.
var hunters = []string{expiredTombstone, projectionCrashes, failingCalls, inNarrowRuns, inRandomRuns}

var seedOfRun = regexp.MustCompile(`replay this run with FOLDLOG_SEED=(\d+)`)

// Each bug is compiled into a copy of these tests through an overlay, which changes no source file.
func TestPlantedBugsAreCaught(t *testing.T) {
	if os.Getenv("FOLDLOG_SIM_PLANT") == "" {
		t.Skip("set FOLDLOG_SIM_PLANT=1 to compile a faulty engine for each bug")
	}
	sound, err := os.Executable()
	require.NoError(t, err)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			t.Parallel()
			faulty := filepath.Join(t.TempDir(), "faulty.exe")
			overlay := writeOverlay(t, filepath.Join(testutil.Root(), bug.file), bug.right, bug.wrong)
			out, err := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", overlay, "-o", faulty, ".").CombinedOutput()
			require.NoError(t, err, "%s", out)
			for _, hunter := range append([]string{bug.hunter}, hunters...) {
				report, failed := hunt(faulty, hunter, "1", "5m")
				if !failed {
					continue
				}
				require.Contains(t, report, ErrViolation.Error())
				seed := "1"
				if found := seedOfRun.FindStringSubmatch(report); found != nil {
					seed = found[1]
				}
				t.Logf("%s, seed %s: %q", hunter, seed, verdict(report))
				_, failed = hunt(sound, hunter, seed, "0s")
				require.False(t, failed, "that run also fails without the bug")
				return
			}
			t.Fatal("the bug went unnoticed")
		})
	}
}

func hunt(binary, tests, seed, duration string) (report string, failed bool) {
	cmd := exec.Command(binary, "-test.failfast", "-test.run", tests)
	cmd.Env = append(os.Environ(), "FOLDLOG_SEED="+seed, "FOLDLOG_SIM_TIME="+duration)
	out, err := cmd.CombinedOutput()
	return string(out), err != nil
}

func writeOverlay(t *testing.T, path, right, wrong string) string {
	t.Helper()
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), right), "%s has changed: plant the bug anew", path)
	dir := t.TempDir()
	faulty, overlay := filepath.Join(dir, "faulty.go"), filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(faulty, []byte(strings.Replace(string(source), right, wrong, 1)), 0o600))
	spec, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{path: faulty}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, spec, 0o600))
	return overlay
}
