// Package errs holds the sentinel errors that every layer wraps and that package store exports.
package errs

import "errors"

// Package store documents what each of these means to a caller.
var (
	ErrNotFound       = errors.New("not found")
	ErrConflict       = errors.New("conflict")
	ErrGap            = errors.New("gap in the log")
	ErrInvalid        = errors.New("invalid")
	ErrTooLarge       = errors.New("too large")
	ErrLocked         = errors.New("locked")
	ErrReadOnly       = errors.New("read-only")
	ErrClosed         = errors.New("closed")
	ErrCorrupt        = errors.New("corrupt")
	ErrNoSpace        = errors.New("no space left")
	ErrOutcomeUnknown = errors.New("outcome unknown")
)
