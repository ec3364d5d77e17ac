package server

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestSequencesAndEpochs(t *testing.T) {
	n := startNode(t)
	table, w := n.table("t", nil), n.dial()
	send := func(epoch int16, sequence int32) (int64, error) {
		return w.produce("t", stamped(1, epoch, sequence, record("a", ""), record("b", "")))
	}
	expect := func(epoch int16, sequence int32, want int64) {
		t.Helper()
		offset, err := send(epoch, sequence)
		require.NoError(t, err)
		require.Equal(t, want, offset)
	}
	refused := func(epoch int16, sequence int32, want error) {
		t.Helper()
		_, err := send(epoch, sequence)
		require.Equal(t, want, err)
	}
	for i := range int32(6) {
		expect(0, 2*i, int64(2*i))
	}
	expect(0, 2, 2)
	expect(0, 10, 10)
	refused(0, 0, kerr.OutOfOrderSequenceNumber) // no longer among the last five
	refused(0, 13, kerr.OutOfOrderSequenceNumber)
	refused(1, 12, kerr.OutOfOrderSequenceNumber)
	expect(1, 0, 12)
	refused(0, 12, kerr.InvalidProducerEpoch)
	assert.EqualValues(t, 14, table.Stats().EndOffset)

	w.mustProduce("t", stamped(2, 0, math.MaxInt32, record("a", ""), record("b", "")))
	assert.EqualValues(t, 16, w.mustProduce("t", stamped(2, 0, 1, record("a", ""))), "sequences wrap")
}

func TestRetryIsWrittenOnceWhateverBecameOfTheFirstCopy(t *testing.T) {
	fates := map[string]func(*testing.T, *store.Table){
		"kept": func(*testing.T, *store.Table) {},
		"cleaned": func(t *testing.T, table *store.Table) {
			require.NoError(t, table.Compact(t.Context()))
			require.EqualValues(t, 1, table.Stats().Records)
		},
		"trimmed": func(t *testing.T, table *store.Table) {
			require.NoError(t, table.TrimBefore(t.Context(), table.Stats().EndOffset))
		},
		"expired": func(t *testing.T, table *store.Table) {
			require.NoError(t, table.Configure(store.Config{RetentionBytes: 1, RetentionTime: time.Millisecond}))
			require.Eventually(t, func() bool { return table.Compact(t.Context()) == nil && table.Stats().Records == 0 }, patience, time.Millisecond)
		},
	}
	for name, fate := range fates {
		t.Run(name, func(t *testing.T) {
			n := startNode(t)
			table, w := n.table("t", nil), n.dial()
			for i := range int32(5) {
				w.mustProduce("t", stamped(1, 0, i, record("k", "produced")))
			}
			put(t, table, "k", "later")
			fate(t, table)
			for range 2 {
				for i := range int32(5) {
					assert.EqualValues(t, i, w.mustProduce("t", stamped(1, 0, i, record("k", "produced"))))
				}
				n = n.restart()
				w = n.dial()
			}
			_, err := w.produce("t", stamped(1, 0, 6, record("k", "early")))
			assert.Equal(t, kerr.OutOfOrderSequenceNumber, err)
			assert.EqualValues(t, 6, w.mustProduce("t", stamped(1, 0, 5, record("k", "next"))))
		})
	}
}

func TestRetriesOnManyConnectionsAtOnceAreWrittenOnce(t *testing.T) {
	n := startNode(t)
	table := n.table("t", nil)
	wires := []*wire{n.dial(), n.dial(), n.dial(), n.dial()}
	for sequence := range int32(50) {
		r := produceOf("t", stamped(1, 0, sequence, record("k", "v")))
		for _, w := range wires {
			w.write(frameOf(r))
		}
		for _, w := range wires {
			require.EqualValues(t, sequence, w.answerTo(r).(*kmsg.ProduceResponse).Topics[0].Partitions[0].BaseOffset)
		}
	}
	assert.EqualValues(t, 50, table.Stats().EndOffset)
}

func TestAcknowledgedBatchAndItsSequenceSurviveAPowerCut(t *testing.T) {
	seed := testutil.Seed(t)
	disk := simfs.New(seed)
	for sequence := range int32(5) {
		n := startSimulated(t, disk)
		table, w := n.table("t", nil), n.dial()
		require.EqualValues(t, sequence, table.Stats().EndOffset)
		for sent := range sequence + 1 {
			require.EqualValues(t, sent, w.mustProduce("t", stamped(1, 0, sent, record("k", "v"))))
		}
		disk = disk.SyncedOnly(seed)
	}
}

func TestFullDiskIsAnErrorThatProducersRetry(t *testing.T) {
	disk := simfs.New(testutil.Seed(t))
	n := startSimulated(t, disk)
	n.table("t", nil)
	w := n.dial()
	w.mustProduce("t", stamped(1, 0, 0, record("a", "")))
	large := stamped(1, 0, 1, record("b", strings.Repeat("v", 100<<10)))
	disk.LimitFree(0)
	_, err := w.produce("t", large)
	assert.Equal(t, kerr.KafkaStorageError, err)
	assert.Equal(t, []string{"0 a="}, lines(w.drain("t", 0, 1<<20)))
	disk.Unlimit()
	assert.EqualValues(t, 1, w.mustProduce("t", large))
	assert.Len(t, w.drain("t", 0, 1<<20), 2)
}

func TestProducerIDsDifferAcrossRestarts(t *testing.T) {
	n, seen := startNode(t), map[int64]bool{}
	for range 3 {
		w := n.dial()
		for range 100 {
			id := w.ask(kmsg.NewPtrInitProducerIDRequest()).(*kmsg.InitProducerIDResponse).ProducerID
			require.True(t, id >= 0 && !seen[id], "id %d", id)
			seen[id] = true
		}
		n = n.restart()
	}
}

// startProcess runs 'foldlog serve', and returns its address and a function that kills it.
func startProcess(t *testing.T, dir, listen string) (address string, kill func(), pid int) {
	self, err := os.Executable()
	require.NoError(t, err)
	var log testutil.Output
	cmd := exec.Command(self, "-d", dir, "serve", "--listen", listen)
	cmd.Env, cmd.Stderr = append(os.Environ(), "FOLDLOG_TEST_AS_COMMAND=1"), &log
	require.NoError(t, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill() // It may be dead already.
		_ = cmd.Wait()
	}
	t.Cleanup(kill)
	serving := regexp.MustCompile(`serving .* on (\S+)\n`)
	require.Eventually(t, func() bool { return serving.MatchString(log.String()) }, patience, time.Millisecond, "%s", &log)
	return serving.FindStringSubmatch(log.String())[1], kill, cmd.Process.Pid
}

func TestKilledServerLosesAndRepeatsNothing(t *testing.T) {
	const kills = 6
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	dir, ctx := t.TempDir(), patientContext(t)
	address, kill, _ := startProcess(t, dir, "127.0.0.1:0")
	client := newClient(t, address, kgo.DefaultProduceTopic("t"), kgo.ProducerBatchMaxBytes(1024), kgo.MaxBufferedRecords(500),
		kgo.StopProducerOnDataLossDetected(), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
	_, err := kadm.NewClient(client).CreateTopic(ctx, 1, 1, map[string]*string{"segment.bytes": new("16384")}, "t")
	require.NoError(t, err)

	var acknowledged atomic.Int64
	var enough atomic.Bool
	total := make(chan int, 1)
	go func() {
		sent := 0
		for ; !enough.Load() && ctx.Err() == nil; sent++ {
			client.Produce(ctx, kgo.KeyStringRecord(fmt.Sprint(sent%50), strconv.Itoa(sent)), func(r *kgo.Record, err error) {
				if assert.NoError(t, err) && assert.Equal(t, string(r.Value), fmt.Sprint(r.Offset)) {
					acknowledged.Add(1)
				}
			})
		}
		total <- sent
	}()
	for range kills {
		goal := acknowledged.Load() + 200 + random.Int64N(2000)
		require.Eventually(t, func() bool { return acknowledged.Load() > goal }, patience, time.Millisecond)
		kill()
		_, kill, _ = startProcess(t, dir, address)
	}
	enough.Store(true)
	sent := <-total
	require.NoError(t, client.Flush(ctx))

	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, "t")
	require.NoError(t, err)
	require.EqualValues(t, sent, ends["t"][0].Offset)
	for i, r := range consume(t, address, "t", sent) {
		require.Equal(t, strconv.Itoa(i), string(r.Value))
	}
}
