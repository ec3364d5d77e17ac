package testutil

import (
	"runtime/metrics"
	"testing"
)

// AllocatesAtMost runs work, and fails the test if the process allocated more than limit bytes
// meanwhile. The runtime counts small objects late, so leave a few MiB of slack.
func AllocatesAtMost(tb testing.TB, limit int64, work func()) {
	tb.Helper()
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	before := sample[0].Value.Uint64()
	work()
	metrics.Read(sample)
	if used := int64(sample[0].Value.Uint64() - before); used > limit {
		tb.Fatalf("allocated %d bytes, over the limit of %d", used, limit)
	}
}
