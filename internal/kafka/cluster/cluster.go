// Package cluster keeps a store's tables on Kafka: each is a partition of a topic, and the local
// log is its replica, under the same offsets.
//
// franz-go is only the transport. Its producer may split a batch, and its consumer hides the holes
// and epochs that a replica must see, so this package sends the requests itself.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// Options are those of package kafka, which documents them.
type Options struct {
	Brokers           []string
	Client            []kgo.Opt
	Partitions        int
	ReplicationFactor int
	Timeout           time.Duration
	WriterPrefix      string
	Store             manager.StoreOptions
}

func (o *Options) complete() error {
	switch {
	case len(o.Brokers) == 0 || slices.Contains(o.Brokers, ""):
		return fmt.Errorf("%w: Options.Brokers is %q; give at least one HOST:PORT, and no empty one", errs.ErrInvalid, o.Brokers)
	case o.Partitions < 0 || o.Partitions > manifest.MaxPartition+1:
		return fmt.Errorf("%w: Options.Partitions is %d; use 1 to %d", errs.ErrInvalid, o.Partitions, manifest.MaxPartition+1)
	case o.ReplicationFactor < 0 || o.ReplicationFactor > math.MaxInt16:
		return fmt.Errorf("%w: Options.ReplicationFactor is %d; leave it zero for the default", errs.ErrInvalid, o.ReplicationFactor)
	case o.Timeout < 0:
		return fmt.Errorf("%w: Options.Timeout is negative; leave it zero for the default", errs.ErrInvalid)
	}
	o.Brokers, o.Client = slices.Clone(o.Brokers), slices.Clone(o.Client)
	o.Partitions = cmp.Or(o.Partitions, 1)
	o.Timeout = cmp.Or(o.Timeout, time.Minute)
	o.WriterPrefix = cmp.Or(o.WriterPrefix, "foldlog/")
	return nil
}

// Cluster is a store's side of a Kafka cluster. It implements manager.Cluster: it lists, creates and
// deletes topics, and makes a Replica for each partition that is opened.
//
// Names are not trusted. The directory records the cluster's id and each replica its topic's id, and
// every answer about a topic is checked against them, so a replica never mixes two histories.
type Cluster struct {
	opts Options
	dir  string
	id   string // Identify sets it, before any table opens.
	// stepTimeout is how long a step may take: a little under Timeout, so that its error is in time.
	stepTimeout time.Duration

	life    context.Context
	cancel  context.CancelFunc
	client  *kgo.Client
	closing sync.Once

	unreachedAt atomic.Pointer[time.Time] // It is when an opening last went on without the cluster.
}

// Open opens a store whose replicas are in dir. ctx bounds only the opening.
func Open(ctx context.Context, dir string, opts Options) (*manager.Manager, error) {
	if err := errors.Join(opts.complete(), ctx.Err()); err != nil {
		return nil, err
	}
	c := &Cluster{opts: opts, dir: dir, stepTimeout: opts.Timeout - opts.Timeout/16}
	var err error
	c.client, err = c.newClient()
	if err != nil {
		return nil, err
	}
	c.life, c.cancel = context.WithCancel(context.Background())
	limits := opts.Store
	limits.ReadOnly = false // That is about the topics: their replicas are always written.
	stop := context.AfterFunc(ctx, c.cancel)
	m, err := manager.Open(dir, manager.Options{StoreOptions: limits, Cluster: c})
	inTime := stop()
	if !inTime {
		if err == nil {
			_ = m.Close() // No table was opened.
		}
		err = ctx.Err()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return m, nil
}

// newClient returns a client that retries nothing, since only its callers know what may be sent twice.
func (c *Cluster) newClient() (*kgo.Client, error) {
	const lastForClients = 3 // Later versions of AddPartitionsToTxn are for brokers alone.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.AddPartitionsToTxn), lastForClients)
	client, err := kgo.NewClient(slices.Concat(
		[]kgo.Opt{kgo.ClientID("foldlog"), kgo.DisableClientMetrics(), kgo.DialTimeout(min(c.stepTimeout/2, 10*time.Second))},
		c.opts.Client,
		[]kgo.Opt{
			kgo.SeedBrokers(c.opts.Brokers...), kgo.MaxVersions(versions),
			kgo.RequiredAcks(kgo.AllISRAcks()), kgo.RequestRetries(0),
		})...)
	if err != nil {
		return nil, fmt.Errorf("%w: the Kafka client refuses Options.Brokers or Options.Client: %w", errs.ErrInvalid, err)
	}
	return client, nil
}

// Identify implements manager.Cluster.
func (c *Cluster) Identify(known string) (string, error) {
	c.id = known
	attempt := func(ctx context.Context) error {
		v, err := c.metadata(ctx, c.client, []string{})
		if err == nil {
			c.id = v.clusterID
		}
		return err
	}
	if known == "" {
		err := c.retry(c.life, attempt)
		return c.id, err
	}
	err := c.probe(attempt)
	if errors.Is(err, errTimeout) {
		return known, nil
	}
	return c.id, err
}

// probe is retry for an opening that can do without the cluster, and so does not wait long for it.
func (c *Cluster) probe(attempt func(context.Context) error) error {
	const first, again, memory = 3 * time.Second, 500 * time.Millisecond, 10 * time.Second
	timeout := first
	if at := c.unreachedAt.Load(); at != nil && time.Since(*at) < memory {
		timeout = again
	}
	err := c.retryFor(c.life, min(timeout, c.stepTimeout), attempt)
	if now := time.Now(); errors.Is(err, errTimeout) {
		c.unreachedAt.Store(&now)
	}
	return err
}

// Close implements manager.Cluster.
func (c *Cluster) Close() {
	c.cancel()
	c.closing.Do(c.client.Close)
}

func (c *Cluster) String() string { return "the Kafka cluster at " + strings.Join(c.opts.Brokers, ",") }

// writable returns why nothing on the cluster may be changed from here, or nil.
func (c *Cluster) writable() error {
	if c.opts.Store.ReadOnly {
		return fmt.Errorf("%w: the store on %s was opened with ReadOnly", errs.ErrReadOnly, c)
	}
	return nil
}
