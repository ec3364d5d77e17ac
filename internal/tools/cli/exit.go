package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

const (
	exitDone     = 0
	exitFailed   = 1
	exitUsage    = 2
	exitNotFound = 3
	exitConflict = 4
)

// A failure is an error that a command returned. Any other comes from parsing the command line.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func markFailures(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// A usageError is a mistake in the command line that only the command itself can see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// parsingMistake makes one sentence of what cobra says about a command line.
func parsingMistake(err error) string {
	text := strings.Join(strings.Fields(err.Error()), " ")
	if unknown, guesses, ok := strings.Cut(text, " Did you mean this? "); ok {
		return unknown + "; try " + strings.ReplaceAll(guesses, " ", " or ")
	}
	if strings.HasPrefix(text, "unknown shorthand flag") {
		return text + " (put -- before an argument that starts with -)"
	}
	return text
}

// exitStatus reports err, if there is anything to say, and returns the status that goes with it.
func (a *app) exitStatus(ctx context.Context, cmd *cobra.Command, err error) int {
	if err == nil || errors.Is(err, errClosedPipe) {
		return exitDone
	}
	_, ran := errors.AsType[failure](err)
	_, misused := errors.AsType[usageError](err)
	switch {
	case !ran && !errors.Is(err, errOutput):
		a.notef("%s; see '%s --help'", parsingMistake(err), cmd.CommandPath())
		return exitUsage
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		a.notef("interrupted")
		return exitFailed
	}
	a.notef("%v", err)
	switch {
	case misused || errors.Is(err, store.ErrInvalid):
		return exitUsage
	case errors.Is(err, store.ErrNotFound):
		return exitNotFound
	case errors.Is(err, store.ErrConflict):
		return exitConflict
	}
	return exitFailed
}
