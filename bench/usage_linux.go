package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const mib = 1 << 20

// procField returns the number after a name in one of a process's files under /proc, or 0.
func procField(pid, file, name string) float64 {
	data, _ := os.ReadFile(filepath.Join("/proc", pid, file)) // The process may have ended.
	var n float64
	if _, after, found := strings.Cut(string(data), name+":"); found {
		_, _ = fmt.Sscan(after, &n)
	}
	return n
}

// bytesWritten counts what the process has sent to the disk or, on a file system that has none, to its files.
func bytesWritten() float64 {
	return max(procField("self", "io", "wchar"), procField("self", "io", "\nwrite_bytes"))
}

// cpuTime is the process's, in seconds.
func cpuTime() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for a wrong argument.
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func allocated() float64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.TotalAlloc)
}

func descriptors() float64 {
	open, _ := os.ReadDir("/proc/self/fd") // It is always there.
	return float64(len(open))
}

func anonymousMemory(pid string) func() float64 {
	return func() float64 { return procField(pid, "status", "RssAnon") * 1024 }
}

// watchPeak samples a figure until the function that it returns is called, which returns the highest.
func watchPeak(sample func() float64) func() float64 {
	done, peak := make(chan struct{}), make(chan float64)
	go func() {
		for highest := 0.0; ; {
			highest = max(highest, sample())
			select {
			case <-done:
				peak <- max(highest, sample())
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() float64 { close(done); return <-peak }
}
