package store

import (
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
)

// Test for these with errors.Is. The message says which table, key, file or offset, and what to do.
var (
	// ErrNotFound is a key that has no value, or a table or store that does not exist.
	ErrNotFound = errs.ErrNotFound
	// ErrConflict is a batch whose Expect or MoveCursor did not hold. Nothing was written.
	ErrConflict = errs.ErrConflict
	// ErrGap is a position from which the log cannot give all that followed, or a past that it no
	// longer has. A mirror subscribes again from Current.
	ErrGap = errs.ErrGap
	// ErrInvalid is a bad name, key, time or setting.
	ErrInvalid = errs.ErrInvalid
	// ErrTooLarge is a key or a batch over its limit.
	ErrTooLarge = errs.ErrTooLarge
	// ErrLocked is a store that is already open for writing. It names the process that has it.
	// It is also a table on an extra disk that belongs to another store.
	ErrLocked = errs.ErrLocked
	// ErrReadOnly is a change to a read-only store, or to a table that has stopped taking writes
	// after a failed sync or the loss of a file, and must be reopened.
	ErrReadOnly = errs.ErrReadOnly
	// ErrClosed is a use of a store, table or view after Close or Drop.
	ErrClosed = errs.ErrClosed
	// ErrCorrupt is data that was synced and is now damaged or missing.
	ErrCorrupt = errs.ErrCorrupt
	// ErrNoSpace is a full disk. Writing resumes once there is room.
	ErrNoSpace = errs.ErrNoSpace
	// ErrOutcomeUnknown is a write that may or may not be there after reopening.
	ErrOutcomeUnknown = errs.ErrOutcomeUnknown
)

// ConflictError is a Batch.Expect that did not hold, and is ErrConflict. Get it with errors.As. Either
// offset may be Absent.
type ConflictError struct {
	Key       string
	Want, Got int64
}

func (e *ConflictError) Error() string {
	describe := func(offset int64) string {
		if offset == Absent {
			return "absent"
		}
		return fmt.Sprint("at offset ", offset)
	}
	if e.Got == e.Want {
		return fmt.Sprintf("%v: key %.200q may have been written since it was read; read it again", ErrConflict, e.Key)
	}
	return fmt.Sprintf("%v: key %.200q is %s, and the write expects it %s; read it again", ErrConflict, e.Key, describe(e.Got), describe(e.Want))
}

// Unwrap returns ErrConflict.
func (e *ConflictError) Unwrap() error { return ErrConflict }

// namedConflict is a ConflictError under the engine's message, which also names the table.
type namedConflict struct {
	*ConflictError
	message string
}

func (e namedConflict) Error() string { return e.message }
func (e namedConflict) Unwrap() error { return e.ConflictError }

// publicConflict gives an engine's conflict its public type.
func publicConflict(err error) error {
	if c, ok := errors.AsType[*commit.Conflict](err); ok {
		return namedConflict{&ConflictError{c.Key, c.Want, c.Got}, c.Error()}
	}
	return err
}
