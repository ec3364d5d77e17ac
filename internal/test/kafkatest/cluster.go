package kafkatest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Options describe a cluster. The zero value is one light node.
type Options struct {
	Nodes    int      // 0 means 1
	Settings []string // further broker settings, each "name=value"
	Features []string // feature levels to start with, each "name=level"
	SASL     bool     // also listen at SASLBrokers, for User and Password
	FullJVM  bool     // run as in production, for a benchmark
}

// A Cluster is a Kafka cluster in a temporary directory. Its nodes are numbered from 1, as their broker
// ids are. Stop, Kill, Restart and Close must not run at the same time as one another.
type Cluster struct {
	root  string
	nodes []*node
}

// Launch starts a cluster and returns once every node serves. The caller must Close it.
func Launch(o Options) (*Cluster, error) {
	count := max(o.Nodes, 1)
	addresses, err := freeAddresses(3 * count)
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "kafkatest-")
	if err != nil {
		return nil, err
	}
	flags := lightJVM
	if o.FullJVM {
		flags = fullJVM
	}
	c := &Cluster{root: root}
	for i := range count {
		c.nodes = append(c.nodes, &node{
			id: i + 1, dir: filepath.Join(root, fmt.Sprint("node", i+1)), flags: flags,
			plain: addresses[3*i], controller: addresses[3*i+1], sasl: addresses[3*i+2],
		})
	}
	err = together(c.nodes, func(n *node) error {
		if err := os.WriteFile(n.settingsFile(), []byte(settings(n, c.nodes, o)), 0o600); err != nil {
			return err
		}
		return n.format(o.Features)
	})
	if err == nil {
		err = together(c.nodes, (*node).start)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Start is Launch for one test, which it fails on an error. The cluster is closed when the test ends.
func Start(tb testing.TB, o Options) *Cluster {
	tb.Helper()
	c, err := Launch(o)
	must(tb, err)
	tb.Cleanup(func() { must(tb, c.Close()) })
	return c
}

// Close kills every node and removes the cluster's files.
func (c *Cluster) Close() error {
	for _, n := range c.nodes {
		n.kill()
	}
	return os.RemoveAll(c.root)
}

// Brokers returns each node's plain address. Addresses do not change when a node restarts.
func (c *Cluster) Brokers() []string { return c.addresses(func(n *node) string { return n.plain }) }

// SASLBrokers returns each node's SASL_PLAINTEXT address, if Options.SASL was set.
func (c *Cluster) SASLBrokers() []string { return c.addresses(func(n *node) string { return n.sasl }) }

// Bootstrap returns Brokers as the tools' --bootstrap-server takes them.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Brokers(), ",") }

// Dir returns the directory that holds a node's partitions.
func (c *Cluster) Dir(id int) string { return c.nodes[id-1].dir }

// Output returns what a node has logged since it last started.
func (c *Cluster) Output(id int) string { return string(c.nodes[id-1].output()) }

// Stop shuts a node down cleanly and waits for it to end.
func (c *Cluster) Stop(tb testing.TB, id int) {
	tb.Helper()
	must(tb, c.nodes[id-1].stop())
}

// Kill ends a node as a crash would, and waits for it to end.
func (c *Cluster) Kill(id int) { c.nodes[id-1].kill() }

// Restart starts the given nodes again, or all if none is given, and returns once they serve. It
// leaves running nodes alone.
func (c *Cluster) Restart(tb testing.TB, ids ...int) {
	tb.Helper()
	var chosen []*node
	for _, id := range ids {
		chosen = append(chosen, c.nodes[id-1])
	}
	if len(ids) == 0 {
		chosen = c.nodes
	}
	must(tb, together(chosen, (*node).start))
}

func (c *Cluster) addresses(of func(*node) string) []string {
	var all []string
	for _, n := range c.nodes {
		all = append(all, of(n))
	}
	return all
}

func together(nodes []*node, do func(*node) error) error {
	failures := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { failures[i] = do(n) })
	}
	wg.Wait()
	return errors.Join(failures...)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
