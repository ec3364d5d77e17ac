package store

import "github.com/foldlog/foldlog/internal/base/errs"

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
