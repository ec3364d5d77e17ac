// Package fold derives state from a log of events. A [Projection] keeps a whole table up to date with
// another, exactly once; an [Aggregate] rebuilds one entity on demand and guards changes to it.
//
// Both may call their Apply more than once for an event, and keep the effects of one call. So Apply
// should depend on its arguments alone, and change nothing but them.
package fold

import (
	"fmt"
	"runtime/debug"
)

// panicAsError is deferred around the caller's Apply.
func panicAsError(err *error) {
	switch cause := recover().(type) {
	case nil:
	case error:
		*err = fmt.Errorf("panic: %w\n%s", cause, debug.Stack())
	default:
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}
