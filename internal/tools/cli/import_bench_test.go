package cli

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var importRows = flag.Int("import-rows", 300_000, "rows of about 100 bytes, all keys distinct, in BenchmarkImport")

func BenchmarkImport(b *testing.B) {
	const note = "the quick brown fox jumps over the lazy dog"
	for _, format := range []struct{ name, header, row string }{
		{"csv", "id,at,amount,note\n", "customer/%016x,2024-01-31T13:04:%02dZ,%08d," + note + "\n"},
		{"jsonl", "", `{"id":"customer/%016x","at":"2024-01-31T13:04:%02dZ","amount":%d,"note":"` + note + "\"}\n"},
	} {
		b.Run(format.name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "rows."+format.name)
			b.SetBytes(writeRows(b, path, format.header, format.row))
			peak := watchHeap()
			for b.Loop() {
				foldlog(b, b.TempDir(), "", "import", "t", path, "--key", "id", "--time", "at")
			}
			b.ReportMetric(float64(peak())/(1<<20), "peak-heap-MiB")
			b.ReportMetric(float64(*importRows*b.N)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}

// writeRows returns the size of a file whose keys are in no order.
func writeRows(b *testing.B, path, header, row string) int64 {
	file, err := os.Create(path)
	require.NoError(b, err)
	w := bufio.NewWriter(file)
	size, _ := w.WriteString(header) // Flush reports any error
	for i := range uint64(*importRows) {
		const odd = 0x9e3779b97f4a7c15
		n, _ := fmt.Fprintf(w, row, i*odd, i%60, i)
		size += n
	}
	require.NoError(b, w.Flush())
	require.NoError(b, file.Close())
	return int64(size)
}

// watchHeap samples the heap, garbage included, until the function that it returns is called.
func watchHeap() (peak func() uint64) {
	runtime.GC()
	var most uint64
	var sampling sync.WaitGroup
	stop := make(chan struct{})
	sampling.Go(func() {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		for ticks := time.Tick(5 * time.Millisecond); ; {
			metrics.Read(sample)
			most = max(most, sample[0].Value.Uint64())
			select {
			case <-stop:
				return
			case <-ticks:
			}
		}
	})
	return func() uint64 {
		close(stop)
		sampling.Wait()
		return most
	}
}
