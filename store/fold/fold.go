// Package fold derives state from a log of events. A [Projection] keeps a whole table up to date with
// another, exactly once; an [Aggregate] rebuilds one entity on demand and guards changes to it.
// A [Consumer] turns events into side effects, at least once, and a [Mirror] keeps keys in memory.
//
// A Projection and an Aggregate may call their Apply more than once for an event, and keep the effects of
// one call. So Apply should depend on its arguments alone, and change nothing but them.
package fold

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// panicAsError is deferred around the caller's function.
func panicAsError(err *error) {
	switch cause := recover().(type) {
	case nil:
	case error:
		*err = fmt.Errorf("panic: %w\n%s", cause, debug.Stack())
	default:
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}

// ended reports whether err only says that ctx has ended.
func ended(ctx context.Context, err error) bool {
	return ctx.Err() != nil && errors.Is(err, ctx.Err())
}
