//go:build kafka

package kafka_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/internal/tools/cli"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

var shared = kafkatest.Shared{Options: kafkatest.Options{Nodes: 3, SASL: true, Settings: []string{
	"log.cleaner.backoff.ms=200", "log.initial.task.delay.ms=0",
	"transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
	"broker.heartbeat.interval.ms=500", "broker.session.timeout.ms=4000",
}}}

// strict is a cluster with the older transaction protocol, on which the SASL user has no rights at first.
var strict = kafkatest.Shared{Options: kafkatest.Options{
	SASL: true, Features: []string{"transaction.version=1"},
	Settings: []string{"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS"},
}}

// roleVariable makes the test binary play a process of a test, instead of running tests.
const roleVariable = "FOLDLOG_TEST_ROLE"

var roles = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "foldlog" {
		os.Exit(cli.Main())
	}
	if role := roles[os.Getenv(roleVariable)]; role != nil {
		if err := role(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	defer shared.Close()
	defer strict.Close()
	m.Run()
}

func TestKafkaBehaviour(t *testing.T) {
	shared.Get(t)
	running := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, running) })
	testBehaviour(t, func(t *testing.T, dir string) *store.Store { return openIn(t, dir, kafka.Options{}) })
}

func TestKafkaBehaviourUnderTheOlderTransactionProtocol(t *testing.T) {
	opts := kafka.Options{Brokers: strict.Get(t).Brokers()}
	testBehaviour(t, func(t *testing.T, dir string) *store.Store { return openIn(t, dir, opts) })
	t.Run("a claim fences", func(t *testing.T) {
		name := newName(t)
		first, second := openTable(t, openIn(t, t.TempDir(), opts), name, nil), openTable(t, openIn(t, t.TempDir(), opts), name, nil)
		put(t, first, "k", "1")
		require.NoError(t, kafka.Claim(t.Context(), second))
		_, err := first.Put(t.Context(), "k", []byte("lost"))
		require.ErrorIs(t, err, kafka.ErrFenced)
		put(t, second, "l", "2")
		assert.Equal(t, []string{"k=1", "l=2"}, pairs(t, second.Scan("")))
	})
}

// openIn opens a store on the shared cluster, unless opts names other brokers.
func openIn(tb testing.TB, dir string, opts kafka.Options) *store.Store {
	tb.Helper()
	if opts.Brokers == nil {
		opts.Brokers = shared.Get(tb).Brokers()
	}
	s, err := kafka.Open(tb.Context(), dir, opts)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, s.Close()) })
	return s
}

// onEmptyReplica opens a table as another machine would.
func onEmptyReplica(tb testing.TB, name string, cfg *store.Config) *store.Table {
	tb.Helper()
	return openTable(tb, openIn(tb, tb.TempDir(), kafka.Options{}), name, cfg)
}

// newClient returns an ordinary client, which produces to partition 0.
func newClient(tb testing.TB, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(shared.Get(tb).Brokers()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.UnknownTopicRetries(-1), kgo.ProducerLinger(0), kgo.DisableClientMetrics(),
	}, opts...)...)
	require.NoError(tb, err)
	tb.Cleanup(client.Close)
	return client
}

// createTopic makes a topic as another program would, and waits until every broker knows it.
func createTopic(t *testing.T, name string, properties map[string]string) {
	configs := map[string]*string{}
	for name, value := range properties {
		configs[name] = &value
	}
	_, err := kadm.NewClient(newClient(t)).CreateTopic(t.Context(), 1, 3, configs, name)
	require.NoError(t, err)
	awaitTopic(t, name, true)
}

func deleteTopic(t *testing.T, name string) {
	_, err := kadm.NewClient(newClient(t)).DeleteTopic(t.Context(), name)
	require.NoError(t, err)
	awaitTopic(t, name, false)
}

// awaitTopic takes a partition's directory as the sign that a broker knows it.
func awaitTopic(t *testing.T, name string, exists bool) {
	for node := 1; node <= 3; node++ {
		eventually(t, func() bool {
			_, err := os.Stat(filepath.Join(shared.Get(t).Dir(node), name+"-0"))
			return (err == nil) == exists
		})
	}
}

func produce(t *testing.T, client *kgo.Client, topic string, records ...*kgo.Record) {
	t.Helper()
	for _, r := range records {
		r.Topic = topic
	}
	require.NoError(t, client.ProduceSync(testContext(t), records...).FirstErr())
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the condition never held")
	}
}

// A cable carries a store's connections, and can be pulled.
type cable struct {
	mu     sync.Mutex
	pulled bool
	open   []net.Conn

	// loseCommit pulls the cable once, just as the answer to a commit arrives.
	loseCommit atomic.Bool
}

type cabledConn struct {
	net.Conn
	cable *cable
}

func (c cabledConn) Write(request []byte) (int, error) {
	n, err := c.Conn.Write(request)
	if kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.EndTxn && c.cable.loseCommit.Swap(false) {
		_, _ = c.Read(make([]byte, 1)) // Whatever comes is to be lost.
		c.cable.pull(true)
	}
	return n, err
}

func (c *cable) isPulled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pulled
}

func (c *cable) option() []kgo.Opt {
	return []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.pulled {
			return nil, errors.New("the cable is pulled")
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		c.open = append(c.open, conn)
		return cabledConn{conn, c}, nil
	})}
}

func (c *cable) pull(pulled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.open {
		_ = conn.Close()
	}
	c.pulled, c.open = pulled, nil
}
