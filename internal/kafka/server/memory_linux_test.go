package server

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
)

func TestOversizedBatchesAtOnceStayWithinTheStatedMemory(t *testing.T) {
	info, _ := debug.ReadBuildInfo()
	if testing.Short() || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("it decompresses 2 GiB, and the race detector has memory of its own")
	}
	// A stream does not state its size, and this one claims the largest window that is taken.
	var stream bytes.Buffer
	encoder, err := zstd.NewWriter(&stream, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(128<<20))
	require.NoError(t, err)
	_, err = encoder.Write(make([]byte, 2*maxInflatedSize))
	require.NoError(t, err)
	require.NoError(t, encoder.Close())
	r := produceOf("t", altered(batchOf(batch.Zstd, record("k", "v")), func(b *kmsg.RecordBatch) { b.Records = stream.Bytes() }))

	address, _, pid := startProcess(t, t.TempDir(), "127.0.0.1:0")
	n := &node{tb: t, address: address}
	n.dial().ask(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
	wires := make([]*wire, 32)
	for i := range wires {
		wires[i] = n.dial()
		wires[i].write(frameOf(r))
	}
	for _, w := range wires {
		assert.Equal(t, kerr.MessageTooLarge.Code, w.answerTo(r).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	peak, err := strconv.ParseInt(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]), 10, 64)
	require.NoError(t, err)
	t.Logf("the peak was %d MiB", peak>>10)
	assert.Less(t, peak<<10, defaultLimits.memory)
}
