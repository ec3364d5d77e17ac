package kafkatest

import (
	"sync"
	"testing"
)

// Shared is a cluster for all the tests of a package, launched when the first one asks for it:
//
//	var kafka = kafkatest.Shared{Options: kafkatest.Options{Nodes: 3}}
//
//	func TestMain(m *testing.M) {
//		defer kafka.Close()
//		m.Run()
//	}
type Shared struct {
	Options Options

	once    sync.Once
	cluster *Cluster
	err     error
}

// Get returns the cluster. A test that stops a node must restart it before it ends.
func (s *Shared) Get(tb testing.TB) *Cluster {
	tb.Helper()
	s.once.Do(func() { s.cluster, s.err = Launch(s.Options) })
	must(tb, s.err)
	return s.cluster
}

// Close closes the cluster, if it was launched. Call it once no test runs.
func (s *Shared) Close() {
	if s.cluster != nil {
		_ = s.cluster.Close() // At worst a temporary directory stays.
	}
}
