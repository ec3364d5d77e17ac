package cluster_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

const topic = "t"

// A fake is franz-go's imitation of a broker, on a network in memory and a clock that jumps whenever all
// goroutines wait. It puts a fault at an exact request, and a minute's Timeout costs nothing. That real
// brokers answer as it does is for the tests of store/kafka to show.
type fake struct {
	*kfake.Cluster
	t       *testing.T
	network kfake.VirtualNetwork
}

func withFake(t *testing.T, test func(*testing.T, *fake)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{t: t}
		var err error
		f.Cluster, err = kfake.NewCluster(kfake.Ports(9092), kfake.ListenFn(f.network.Listen))
		require.NoError(t, err)
		t.Cleanup(func() {
			f.Close()
			time.Sleep(time.Minute) // The fake's last timers run out.
		})
		test(t, f)
	})
}

// underBothProtocols runs a test at each transaction.version that changes the requests.
func underBothProtocols(t *testing.T, test func(*testing.T, *fake)) {
	t.Run("new protocol", func(t *testing.T) { withFake(t, test) })
	t.Run("old protocol", func(t *testing.T) {
		withFake(t, func(t *testing.T, f *fake) {
			f.setTransactionVersion(1)
			test(t, f)
		})
	})
}

func (f *fake) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(f.ListenAddrs()...), kgo.Dialer(f.network.DialContext),
		kgo.DefaultProduceTopic(topic), kgo.DisableClientMetrics())...)
	require.NoError(f.t, err)
	f.t.Cleanup(client.Close)
	return client
}

func (f *fake) setTransactionVersion(level int16) {
	const safeDowngrade = 2
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "transaction.version", MaxVersionLevel: level, UpgradeType: safeDowngrade}}
	resp, err := req.RequestWith(f.t.Context(), f.client())
	require.NoError(f.t, err)
	require.NoError(f.t, kerr.ErrorForCode(resp.ErrorCode))
}

// produce writes as a plain producer does. An empty value is a delete.
func (f *fake) produce(key, value string) {
	record := &kgo.Record{Key: []byte(key)}
	if value != "" {
		record.Value = []byte(value)
	}
	assert.NoError(f.t, f.client().ProduceSync(f.t.Context(), record).FirstErr())
}

// before runs work while the next request of a kind waits. Other connections are served meanwhile.
func (f *fake) before(key kmsg.Key, work func()) {
	var once sync.Once
	f.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		first := false
		once.Do(func() { first = true })
		if first {
			f.SleepControl(work)
		}
		return nil, nil, false
	})
}

// refuse answers the next requests of a kind with an error. A count of -1 is all of them.
func (f *fake) refuse(key kmsg.Key, err *kerr.Error, count int) *kfake.FaultHandle {
	return f.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: err, Count: count})
}

// count counts the requests of a kind from now on that match, or with nil all of them.
func (f *fake) count(key kmsg.Key, match func(kmsg.Request) bool) *kfake.FaultHandle {
	return f.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Observe: true, Count: -1, When: match})
}

// A machine is a store with the topic open as a table, and its connections, which can be cut.
type machine struct {
	*store.Table
	store *store.Store
	dir   string

	mu         sync.Mutex
	cut        bool
	conns      []net.Conn
	lostAnswer *kmsg.Key // The connections are cut just as the answer to such a request arrives.
}

func (f *fake) newMachine() *machine { return f.open(f.t.TempDir(), kafka.Options{}, nil) }

func (f *fake) open(dir string, opts kafka.Options, cfg *store.Config) *machine {
	m := &machine{dir: dir}
	opts.Brokers = f.ListenAddrs()
	opts.Client = []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := f.network.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return m.adopt(conn)
	})}
	var err error
	m.store, err = kafka.Open(f.t.Context(), dir, opts)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, m.store.Close()) })
	m.Table, err = m.store.Table(topic, cfg)
	require.NoError(f.t, err)
	return m
}

func (m *machine) adopt(conn net.Conn) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cut {
		return nil, errors.Join(errors.New("the network is cut"), conn.Close())
	}
	m.conns = append(m.conns, conn)
	return &losingConn{Conn: conn, machine: m}, nil
}

func (m *machine) setCut(cut bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, conn := range m.conns {
		_ = conn.Close()
	}
	m.cut, m.conns = cut, nil
}

func (m *machine) loseAnswerTo(key kmsg.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lostAnswer = &key
}

func (m *machine) takeLoss(key kmsg.Key) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	lose := m.lostAnswer != nil && *m.lostAnswer == key
	if lose {
		m.lostAnswer = nil
	}
	return lose
}

type losingConn struct {
	net.Conn
	machine *machine
}

func (c *losingConn) Write(request []byte) (int, error) {
	n, err := c.Conn.Write(request)
	lose := c.machine.takeLoss(kmsg.Key(binary.BigEndian.Uint16(request[4:])))
	if lose {
		_, _ = c.Read(make([]byte, 1)) // The broker has acted once it starts to answer.
		c.machine.setCut(true)
	}
	return n, err
}

func (m *machine) put(t *testing.T, key, value string) int64 {
	t.Helper()
	offset, err := m.Put(t.Context(), key, []byte(value))
	require.NoError(t, err)
	return offset
}

// startPut returns once the put has gone as far as it can without time passing.
func (m *machine) startPut(t *testing.T, key, value string) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := m.Put(t.Context(), key, []byte(value))
		outcome <- err
	}()
	synctest.Wait()
	return outcome
}

// pairs returns what the table shows now.
func (m *machine) pairs(t *testing.T) (all []string) {
	t.Helper()
	for r, err := range m.Scan("") {
		require.NoError(t, err)
		all = append(all, r.Key+"="+string(r.Value))
	}
	return all
}

// caughtUp returns what the table shows once it has all that is committed.
func (m *machine) caughtUp(t *testing.T) []string {
	t.Helper()
	require.NoError(t, kafka.CatchUp(t.Context(), m.Table))
	return m.pairs(t)
}
