// Package testutil holds what the tests of several packages share.
package testutil

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
)

// Root returns the directory of the module's go.mod.
func Root() string { return root }

// root is found before any test changes directory. In a test built elsewhere for Windows, the source's path
// lacks a drive, and takes that of the working directory.
var root = func() string {
	_, file, _, _ := runtime.Caller(0)
	dir, _ := filepath.Abs(filepath.Join(filepath.Dir(file), "..", "..", ".."))
	return dir
}()

// NeedUnixSockets skips the test on a Windows that has none, such as wine.
func NeedUnixSockets(tb testing.TB) {
	tb.Helper()
	const wsaeafnosupport = syscall.Errno(10047)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(os.TempDir(), "foldlog"+strconv.Itoa(rand.Int()))})
	if err == nil {
		_ = listener.Close() // It was never used.
	} else if errors.Is(err, wsaeafnosupport) {
		tb.Skip("this system has no Unix sockets")
	}
}

// SharedData returns the path of a real input in ../shared/data, beside the repository. Where that
// is absent it skips the test, or fails it if CI is set.
func SharedData(tb testing.TB, name string) string {
	tb.Helper()
	path := filepath.Join(Root(), "..", "shared", "data", filepath.FromSlash(name))
	if _, err := os.Stat(path); err != nil {
		if os.Getenv("CI") != "" {
			tb.Fatalf("CI needs the real inputs: %v", err)
		}
		tb.Skipf("the real input %s is not beside this checkout", name)
	}
	return path
}

// Seed returns $FOLDLOG_SEED or else a new seed, and logs how to replay it.
func Seed(tb testing.TB) uint64 {
	tb.Helper()
	seed := rand.Uint64()
	if text := os.Getenv("FOLDLOG_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		if err != nil {
			tb.Fatalf("FOLDLOG_SEED: %v", err)
		}
	}
	tb.Logf("replay with FOLDLOG_SEED=%d", seed)
	return seed
}
