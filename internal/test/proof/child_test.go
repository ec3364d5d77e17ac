package proof

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

// childVariable holds a childSpec, and turns the test binary into a writer that runs until killed.
const childVariable = "FOLDLOG_PROOF_CHILD"

// The child has writers that each keep a ledger in one table, one that numbers the events of a
// table under retention, and one that obeys "create NAME" and "drop NAME" on its input. After each
// acknowledgement, a writer prints its number and its count.
const (
	ledgerWriters = 3
	eventWriter   = ledgerWriters
	commandWriter = eventWriter + 1
)

type childSpec struct {
	Dir           string
	Seed          uint64
	FlushInterval time.Duration
}

func runChild(text string) error {
	var spec childSpec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return err
	}
	s, err := store.Open(spec.Dir, busy())
	if err != nil {
		return err
	}
	ledgers, events, err := childTables(s, spec.FlushInterval)
	if err != nil {
		return err
	}
	failed := make(chan error)
	for writer := range ledgerWriters {
		go func() { failed <- keepLedger(newLedger(spec.Seed, writer), ledgers) }()
	}
	go func() { failed <- numberEvents(events) }()
	go func() { failed <- obey(s) }()
	return <-failed
}

func childTables(s *store.Store, flushInterval time.Duration) (ledgers, events *store.Table, err error) {
	if ledgers, err = s.Table("ledgers", churning(flushInterval)); err != nil {
		return nil, nil, err
	}
	events, err = s.Table("events", &store.Config{
		KeepHistory: true, SegmentBytes: 2 << 10, RetentionBytes: 6 << 10, FlushInterval: flushInterval,
	})
	return ledgers, events, err
}

func keepLedger(l *ledger, table *store.Table) error {
	n, err := l.stored(table)
	for err == nil {
		n++
		if err = errors.Join(l.write(context.Background(), table, n), table.Stats().Err); err == nil {
			_, err = fmt.Println(l.writer, n)
		}
	}
	return err
}

// numberEvents gives each event its own offset as its value.
func numberEvents(table *store.Table) (err error) {
	for n := table.Stats().EndOffset; err == nil; n++ {
		if _, err = table.Put(context.Background(), "event", strconv.AppendInt(nil, n, 10)); err == nil {
			_, err = fmt.Println(eventWriter, n+1)
		}
	}
	return err
}

// obey ends with its input, so that no child outlives the test.
func obey(s *store.Store) (err error) {
	for n := 1; err == nil; n++ {
		var verb, name string
		var table *store.Table
		if _, err = fmt.Scanln(&verb, &name); err != nil {
			break
		}
		if verb == "drop" {
			err = s.Drop(name)
		} else if table, err = s.Table(name, nil); err == nil {
			_, err = table.Put(context.Background(), "command", []byte(strconv.Itoa(n)))
		}
		if err == nil {
			_, err = fmt.Println(commandWriter, n)
		}
	}
	return err
}

// A child is the parent's handle on a writer process.
type child struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.Writer
	stderr bytes.Buffer
	acked  [commandWriter + 1]atomic.Int64
	silent chan struct{} // closed at the end of its output
}

// createStore makes the child's tables, so that a child killed at once leaves something to check.
func (spec childSpec) createStore(t *testing.T) {
	s := openStore(t, spec.Dir, nil)
	_, _, err := childTables(s, spec.FlushInterval)
	require.NoError(t, errors.Join(err, s.Close()))
}

func (spec childSpec) start(t *testing.T) *child {
	text, err := json.Marshal(spec)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	c := &child{t: t, cmd: exec.Command(self), silent: make(chan struct{})}
	c.cmd.Env, c.cmd.Stderr = append(os.Environ(), childVariable+"="+string(text)), &c.stderr
	c.stdin, err = c.cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := c.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, c.cmd.Start())
	go func() {
		defer close(c.silent)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			number, count, _ := strings.Cut(lines.Text(), " ")
			writer, _ := strconv.Atoi(number)
			n, _ := strconv.ParseInt(count, 10, 64)
			c.acked[writer].Store(n)
		}
	}()
	t.Cleanup(c.kill)
	return c
}

// kill sends SIGKILL, and returns once every acknowledgement that the child printed is counted.
func (c *child) kill() {
	if c.cmd.ProcessState != nil {
		return
	}
	_ = c.cmd.Process.Kill() // If it has ended by itself, it has said why.
	<-c.silent
	_ = c.cmd.Wait()
	require.Empty(c.t, c.stderr.String(), "the writer process failed")
}

func (c *child) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Microsecond) {
		select {
		case <-c.silent:
			c.kill()
			c.t.Fatal("the writer process ended before ", what)
		default:
			require.True(c.t, time.Now().Before(deadline), "gave up waiting for %s", what)
		}
	}
}

func (c *child) awaitWrites() {
	c.t.Helper()
	for writer := range commandWriter {
		c.await("its first writes", func() bool { return c.acked[writer].Load() > 0 })
	}
}

func (c *child) command(line string) {
	c.t.Helper()
	before := c.acked[commandWriter].Load()
	_, err := fmt.Fprintln(c.stdin, line)
	require.NoError(c.t, err)
	c.await(line, func() bool { return c.acked[commandWriter].Load() > before })
}

// An auditor checks what a reader finds against all that children have acknowledged.
type auditor struct {
	ledgers []*ledger
	events  int64 // the highest end seen
}

func newAuditor(seed uint64) *auditor {
	a := new(auditor)
	for writer := range ledgerWriters {
		a.ledgers = append(a.ledgers, newLedger(seed, writer))
	}
	return a
}

func (a *auditor) check(t *testing.T, s *store.Store, c *child) {
	t.Helper()
	table := openTable(t, s, "ledgers", nil)
	for _, l := range a.ledgers {
		require.NoError(t, l.checkTable(table, int(c.acked[l.writer].Load())))
	}
	due, next := max(a.events, c.acked[eventWriter].Load()), int64(0)
	for r, err := range openTable(t, s, "events", nil).History("event", 0) {
		require.NoError(t, err)
		if string(r.Value) != strconv.FormatInt(r.Offset, 10) || next > 0 && r.Offset != next {
			t.Fatalf("event %s is at offset %d, where %d is due", r.Value, r.Offset, next)
		}
		next = r.Offset + 1
	}
	require.GreaterOrEqual(t, next, due, "the end of the events")
	a.events = next
}
