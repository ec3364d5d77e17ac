package server_test

import (
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/internal/tools/cli"
)

// TestMain lets a test run this binary as the foldlog command.
func TestMain(m *testing.M) {
	if os.Getenv("FOLDLOG_TEST_AS_COMMAND") != "" {
		os.Exit(cli.Main())
	}
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}
