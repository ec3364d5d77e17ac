package fold_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// With these set, the test binary is the process that gets killed.
const (
	childDir   = "FOLDLOG_FOLD_CHILD_DIR"
	childInput = "FOLDLOG_FOLD_CHILD_INPUT"
)

func runChildIfAsked() {
	if dir := os.Getenv(childDir); dir != "" {
		fmt.Fprintln(os.Stderr, feedAndProject(dir, os.Getenv(childInput)))
		os.Exit(1)
	}
}

type testEvent struct{ Action, Package, Test string }

// actionCounter uses small segments so that kills also land in rolls and compactions.
func actionCounter(db *store.Store) (*fold.Projection, error) {
	source, sourceErr := db.Table("events", &store.Config{KeepHistory: true, SegmentBytes: 64 << 10, FlushInterval: time.Hour})
	target, targetErr := db.Table("counts", &store.Config{SegmentBytes: 4 << 10})
	return &fold.Projection{Name: "actions", Source: source, Target: target, Apply: func(tx *fold.Tx, ev store.Event) error {
		var event testEvent
		if err := json.Unmarshal(ev.Value, &event); err != nil {
			return err
		}
		return increment(tx, event.Action)
	}}, errors.Join(sourceErr, targetErr)
}

// feedAndProject appends the lines that the store still lacks while the projection runs. It prints a
// line for each event applied, and returns only if it fails or its parent is gone.
func feedAndProject(dir, input string) error {
	data, err := os.ReadFile(input)
	if err != nil {
		return err
	}
	db, err := store.Open(dir, &store.Options{CheckInterval: 5 * time.Millisecond})
	if err != nil {
		return err
	}
	p, err := actionCounter(db)
	if err != nil {
		return err
	}
	count := p.Apply
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		fmt.Println()
		return count(tx, ev)
	}
	ctx, fail := context.WithCancelCause(context.Background())
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		fail(err)
	}()
	go func() {
		if err := feed(ctx, p, slices.Collect(bytes.Lines(data))); err != nil {
			fail(err)
		}
	}()
	return errors.Join(p.Run(ctx), context.Cause(ctx))
}

// feed stays a little ahead of the projection, and closes standard output at the end.
func feed(ctx context.Context, p *fold.Projection, lines [][]byte) error {
	for _, line := range lines[p.Source.Stats().EndOffset:] {
		var event testEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return err
		}
		offset, err := p.Source.Put(ctx, event.Package+"/"+event.Test, line)
		if err == nil && offset%16 == 0 {
			err = p.Wait(ctx, offset-16)
		}
		if err != nil {
			return err
		}
	}
	if err := p.Wait(ctx, int64(len(lines)-1)); err != nil {
		return err
	}
	return os.Stdout.Close()
}

// runAndKill kills a child once it has applied so many events, and reports whether it finished first.
func runAndKill(t *testing.T, dir, input string, events int, delay time.Duration) (finished bool) {
	child := exec.CommandContext(testContext(t), os.Args[0])
	child.Env = append(os.Environ(), childDir+"="+dir, childInput+"="+input)
	var stderr bytes.Buffer
	child.Stderr = &stderr
	_, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())

	applied := bufio.NewScanner(stdout)
	for ; events > 0 && applied.Scan(); events-- {
	}
	time.Sleep(delay)
	killErr := child.Process.Kill()
	require.Error(t, child.Wait())
	require.Empty(t, stderr.String())
	require.NoError(t, killErr)
	return events > 0
}

// requireExact checks the counts against the events before the cursor, and returns them.
func requireExact(t *testing.T, dir string) map[string]int {
	db, err := store.Open(dir, &store.Options{ReadOnly: true})
	require.NoError(t, err)
	defer db.Close()
	source, target := openTable(t, db, "events", nil), openTable(t, db, "counts", nil)
	cursor, err := target.Cursor("actions")
	require.NoError(t, err)

	want := make(map[string]int)
	for ev, err := range source.Subscribe(testContext(t), "", store.Oldest()) {
		require.NoError(t, err)
		if ev.Kind == store.KindCaughtUp || ev.Offset >= cursor.Offset() {
			break
		}
		var event testEvent
		require.NoError(t, json.Unmarshal(ev.Value, &event))
		want[event.Action]++
	}
	got := counts(t, target, "")
	require.Equal(t, want, got)
	return got
}

func TestCountsStayExactHoweverOftenTheProcessIsKilled(t *testing.T) {
	input, dir := testutil.SharedData(t, "go-test-events.jsonl"), t.TempDir()
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	var got map[string]int
	kills := 0
	for finished := false; !finished; kills++ {
		require.Less(t, kills, 1000, "the projection makes no progress")
		finished = runAndKill(t, dir, input, 1+random.IntN(200), time.Duration(random.IntN(1000))*time.Microsecond)
		got = requireExact(t, dir)
	}
	t.Logf("killed %d times", kills)
	require.Greater(t, kills, 3)
	require.Equal(t, map[string]int{"pass": 986, "skip": 28, "fail": 2, "output": 2721, "run": 1006, "cont": 50, "pause": 38}, got)
}
