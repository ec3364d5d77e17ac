//go:build kafka && unix

package kafka_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/kafka"
)

func init() {
	roles["counter"] = playCounter
	roles["projection"] = playProjection
}

// openForRole takes a role's arguments: brokers, directory and table name.
func openForRole(args []string) (*store.Store, error) {
	return kafka.Open(context.Background(), args[1], kafka.Options{Brokers: strings.Split(args[0], ","), Timeout: 20 * time.Second})
}

// playCounter claims the table at each line of its input, and adds to a counter until it is fenced.
func playCounter(args []string) error {
	s, err := openForRole(args)
	if err != nil {
		return err
	}
	defer s.Close()
	table, err := s.Table(args[2], nil)
	if err != nil {
		return err
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("fenced") {
		for err = kafka.Claim(context.Background(), table); err != nil; err = kafka.Claim(context.Background(), table) {
			fmt.Println("failed", err)
		}
		fmt.Println("claimed")
		var adding sync.WaitGroup
		for range 2 {
			adding.Go(func() { addUntilFenced(table) })
		}
		adding.Wait()
	}
	return nil
}

func addUntilFenced(table *store.Table) {
	for {
		var n int
		_, err := table.Update(context.Background(), "n", func(old []byte, _ bool) ([]byte, error) {
			n, _ = strconv.Atoi(string(old))
			return fmt.Append(nil, n+1), nil
		})
		switch {
		case err == nil:
			fmt.Println("acknowledged", n+1)
		case errors.Is(err, store.ErrOutcomeUnknown):
			fmt.Println("unknown", n+1)
		case errors.Is(err, kafka.ErrFenced):
			return
		default:
			fmt.Println("failed", err)
		}
	}
}

// A player is a process that plays a role, and the lines that it has printed, by their first word.
type player struct {
	*exec.Cmd
	input io.WriteCloser

	mu    sync.Mutex
	lines map[string][]string
}

func startPlayer(t *testing.T, role, name string) *player {
	program, err := os.Executable()
	require.NoError(t, err)
	p := &player{Cmd: exec.Command(program, shared.Get(t).Bootstrap(), t.TempDir(), name), lines: map[string][]string{}}
	p.Env, p.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	p.input, err = p.StdinPipe()
	require.NoError(t, err)
	output, err := p.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.Start())
	t.Cleanup(p.kill)
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			word, rest, _ := strings.Cut(lines.Text(), " ")
			p.mu.Lock()
			p.lines[word] = append(p.lines[word], rest)
			p.mu.Unlock()
		}
	}()
	return p
}

func (p *player) kill() {
	_ = p.Process.Kill() // It may have ended.
	_ = p.Wait()
}

func (p *player) said(word string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lines[word]
}

// awaitMore returns once the player has printed n more lines that start with word.
func (p *player) awaitMore(t *testing.T, word string, n int) {
	t.Helper()
	n += len(p.said(word))
	eventually(t, func() bool { return len(p.said(word)) >= n })
}

// A contest is two processes that take a partition from each other.
type contest struct {
	t               *testing.T
	name            string
	admin           *kadm.Client
	random          *rand.Rand
	writer, standby *player
}

// takeOver has the standby claim the partition, and runs meanwhile once it is writing.
func (c *contest) takeOver(meanwhile func()) {
	c.t.Helper()
	fenced := len(c.writer.said("fenced"))
	_, err := fmt.Fprintln(c.standby.input)
	require.NoError(c.t, err)
	c.standby.awaitMore(c.t, "acknowledged", 2)
	meanwhile()
	eventually(c.t, func() bool { return len(c.writer.said("fenced")) > fenced })
	c.writer, c.standby = c.standby, c.writer
}

func (c *contest) transactionState() string {
	id := "foldlog/" + c.name + "/0"
	client := newClient(c.t, kgo.RequestRetries(0)) // A new one, as it would keep asking a dead coordinator.
	defer client.Close()
	described, _ := kadm.NewClient(client).DescribeTransactions(c.t.Context(), id) // The caller asks again.
	return described[id].State
}

// freezeInMidCommit stops the writer at random moments, until one finds its transaction open.
func (c *contest) freezeInMidCommit() (thaw func()) {
	process := c.writer.Process
	thaw = func() { require.NoError(c.t, process.Signal(syscall.SIGCONT)) }
	eventually(c.t, func() bool {
		require.Len(c.t, c.writer.said("claimed"), len(c.writer.said("fenced"))+1, "it was fenced, and no one had claimed")
		thaw()
		time.Sleep(time.Duration(c.random.IntN(30_000)) * time.Microsecond)
		require.NoError(c.t, process.Signal(syscall.SIGSTOP))
		time.Sleep(50 * time.Millisecond)
		if c.transactionState() != "Ongoing" {
			return false
		}
		time.Sleep(100 * time.Millisecond) // A commit may have been on its way.
		return c.transactionState() == "Ongoing"
	})
	return thaw
}

func (c *contest) rounds(n int) {
	for range n {
		c.takeOver(func() {})
		c.takeOver(c.freezeInMidCommit())
		c.takeOver(c.freezeInMidCommit())
	}
}

// check ends the contest, and compares the counter's every value with what the players were told.
func (c *contest) check(table *store.Table) {
	fenced := len(c.writer.said("fenced"))
	require.NoError(c.t, kafka.Claim(c.t.Context(), table))
	eventually(c.t, func() bool { return len(c.writer.said("fenced")) > fenced })
	require.NoError(c.t, kafka.CatchUp(c.t.Context(), table))

	told, unknown := map[string]int{}, map[string]bool{}
	for _, p := range []*player{c.writer, c.standby} {
		for _, n := range p.said("acknowledged") {
			told[n]++
		}
		for _, n := range p.said("unknown") {
			unknown[n] = true
		}
	}
	for i, written := range pairs(c.t, table.History("n", 0)) {
		n := fmt.Sprint(i + 1)
		require.Equal(c.t, "n="+n, written)
		assert.True(c.t, told[n] == 1 || told[n] == 0 && unknown[n], "%s was acknowledged %d times", n, told[n])
		delete(told, n)
	}
	assert.Empty(c.t, told, "acknowledged, and not in the log")
}

func TestKafkaCounterIsExactThroughTakeovers(t *testing.T) {
	name, brokers := newName(t), shared.Get(t)
	table := onEmptyReplica(t, name, &store.Config{KeepHistory: true})
	c := &contest{
		t: t, name: name, admin: kadm.NewClient(newClient(t)), random: rand.New(rand.NewPCG(testutil.Seed(t), 0)),
		writer: startPlayer(t, "counter", name), standby: startPlayer(t, "counter", name),
	}
	defer func() {
		for _, p := range []*player{c.writer, c.standby} {
			t.Logf("%d acknowledged, %d unknown, fenced %d times; failed: %q",
				len(p.said("acknowledged")), len(p.said("unknown")), len(p.said("fenced")), p.said("failed"))
		}
	}()
	_, err := fmt.Fprintln(c.writer.input)
	require.NoError(t, err)
	c.writer.awaitMore(t, "acknowledged", 2)
	c.rounds(4)

	t.Log("a writer whose transaction expires goes on, as no one has claimed its partition")
	thaw := c.freezeInMidCommit()
	eventually(t, func() bool {
		time.Sleep(200 * time.Millisecond)
		return c.transactionState() == "CompleteAbort"
	})
	thaw()
	c.writer.awaitMore(t, "acknowledged", 5)

	t.Log("beside a plain producer")
	plain := newClient(t)
	ctx, stop := context.WithCancel(t.Context())
	var producing sync.WaitGroup
	producing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			plain.ProduceSync(ctx, &kgo.Record{Topic: name, Key: []byte("plain"), Value: []byte{}})
		}
	})
	c.rounds(3)
	stop()
	producing.Wait()

	t.Cleanup(func() { brokers.Restart(t) })
	for node := 1; node <= 3; node++ {
		t.Log("while this broker is killed:", node)
		brokers.Kill(node)
		c.writer.awaitMore(t, "acknowledged", 5)
		c.rounds(1)
		brokers.Restart(t, node)
		awaitInSync(t, c.admin, name, "__transaction_state")
	}
	c.check(table)
	assert.NotEmpty(t, pairs(t, table.History("plain", 0)))
}

func awaitInSync(t *testing.T, admin *kadm.Client, topics ...string) {
	eventually(t, func() bool {
		listed, err := admin.ListTopicsWithInternal(t.Context(), topics...)
		inSync := err == nil
		for _, topic := range topics {
			inSync = inSync && len(listed[topic].Partitions[0].ISR) == 3
		}
		return inSync
	})
}

// playProjection counts slowly, so that it can be killed half way.
func playProjection(args []string) error {
	s, err := openForRole(args)
	if err != nil {
		return err
	}
	p := fold.Projection{Name: "count", Apply: func(tx *fold.Tx, ev store.Event) error {
		if ev.Offset%50 == 0 {
			fmt.Println("applied")
			time.Sleep(30 * time.Millisecond)
		}
		return countEvent(tx, ev)
	}}
	if p.Source, err = s.Table(args[2], nil); err != nil {
		return err
	}
	if p.Target, err = s.Table(args[2]+".counts", nil); err != nil {
		return err
	}
	return p.Run(context.Background())
}

func TestKafkaProjectionResumesOnAnEmptyReplica(t *testing.T) {
	const keys, each = 5, 4000
	name, random := newName(t), rand.New(rand.NewPCG(testutil.Seed(t), 0))
	p := countingProjection(t, openIn(t, t.TempDir(), kafka.Options{}), name)
	var want []string
	for key := range keys {
		want = append(want, fmt.Sprint(key, "=", each))
	}
	// A projection commits between stored batches.
	for range each / 100 {
		var b store.Batch
		for i := range 100 * keys {
			b.Put(fmt.Sprint(i%keys), nil)
		}
		_, err := p.Source.Write(t.Context(), &b)
		require.NoError(t, err)
	}
	for range 4 {
		before, err := p.Target.Cursor(p.Name)
		require.NoError(t, err)
		doomed := startPlayer(t, "projection", name)
		eventually(t, func() bool {
			now, err := p.Target.Cursor(p.Name)
			return err == nil && now != before
		})
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		doomed.kill()
	}
	assert.NotEqual(t, want, pairs(t, p.Target.Scan("")), "every process was killed before the end")

	p = countingProjection(t, openIn(t, t.TempDir(), kafka.Options{}), name)
	require.NoError(t, p.CatchUp(t.Context()))
	assert.Equal(t, want, pairs(t, p.Target.Scan("")))
}
