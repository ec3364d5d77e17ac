// Package testutil holds what the tests of several packages share.
package testutil

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
)

// Root returns the directory of the module's go.mod.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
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
