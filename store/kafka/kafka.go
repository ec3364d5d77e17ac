// Package kafka keeps a store's tables on a Kafka cluster, for failover, for readers on other
// machines, and for more keys than one disk holds. Only the call that opens the store changes.
package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/kafka/cluster"
	"github.com/foldlog/foldlog/store"
)

// ErrFenced says that another process has claimed the partition. Nothing was written, and nothing
// will be until Claim.
var ErrFenced = cluster.ErrFenced

// Options say which cluster to use, and how. Only Brokers is required.
type Options struct {
	// Brokers are the HOST:PORT addresses to start from. 'foldlog serve' is errors.ErrUnsupported.
	Brokers []string
	// Client has TLS, SASL and the rest. The seed brokers, acks, retries and request versions are ours.
	Client []kgo.Opt
	// Partitions is that of new topics; 1.
	Partitions int
	// ReplicationFactor is that of new topics; 0 is three, or every broker where there are fewer.
	ReplicationFactor int
	// Timeout is how long a call may go without progress; 1 min.
	Timeout time.Duration
	// WriterPrefix starts each transactional id, which is <prefix><topic>/<partition>; "foldlog/".
	// Every process that may write to a topic must use the same.
	WriterPrefix string
	// Store is for the replica. ReadOnly still keeps that up to date, but never claims, creates or
	// configures anything on the cluster.
	Store store.Options
}

// Open returns a store whose tables are partitions of Kafka topics. dir holds a replica that can be
// thrown away, and that one process at a time may use. ctx bounds only the opening. The API is the
// embedded one, with these differences:
//   - A partition has one writer. The first write claims it, and fences the last; opening never does,
//     and Aggregate.Load saves snapshots only where the claim is held.
//   - Durable means acknowledged by the in-sync replicas. Offsets have gaps between writes.
//   - Opening a table catches up; with the cluster down, an existing replica opens and says so in
//     Stats.Err. The writer reads its own writes. Elsewhere, reads show a state that the table really
//     had, perhaps a moment ago. Positions and cursors hold on any machine.
//   - A cfg, Configure and Drop change the topic, for everyone. Compact cleans only the replica.
//   - What Kafka cannot do is errors.ErrUnsupported: Erase, flush settings, times before 1970,
//     MoveCursor under retention, TrimBefore on a compact-only topic.
func Open(ctx context.Context, dir string, opts Options) (*store.Store, error) {
	m, err := cluster.Open(ctx, dir, cluster.Options{
		Brokers: opts.Brokers, Client: opts.Client, Partitions: opts.Partitions, ReplicationFactor: opts.ReplicationFactor,
		Timeout: opts.Timeout, WriterPrefix: opts.WriterPrefix, Store: manager.StoreOptions(opts.Store),
	})
	return (*store.Store)(m), err
}

// Claim makes this process the table's writer now, also after ErrFenced, and fences the last. When
// it returns, reads see all that any earlier writer committed. On an embedded table, whose store
// has one writer already, it only reports whether this is it.
func Claim(ctx context.Context, t *store.Table) error {
	return (*table.Table)(t).Claim(ctx)
}

// CatchUp returns once reads see all that was committed before the call. It waits for transactions
// that are open then to end. An embedded table has always caught up.
func CatchUp(ctx context.Context, t *store.Table) error {
	return (*table.Table)(t).CatchUp(ctx)
}

// PartitionOf places a key as Kafka's Java producer does. With fewer than two partitions it is 0.
func PartitionOf(key string, partitions int) int {
	if partitions < 2 {
		return 0
	}
	return kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(&kgo.Record{Key: []byte(key)}, partitions)
}
