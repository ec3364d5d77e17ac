package vfs

import (
	"fmt"
	"runtime/debug"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// ErrFault is a mapped page that could not be read: the file was cut, or the disk failed.
var ErrFault = fmt.Errorf("%w: a mapped file was cut short or cannot be read", errs.ErrCorrupt)

// Guard runs read, and turns a fault on mapped memory into ErrFault. Other panics pass through.
func Guard(read func() error) (err error) {
	defer func(previous bool) {
		debug.SetPanicOnFault(previous)
		if r := recover(); r != nil {
			if _, fault := r.(interface{ Addr() uintptr }); !fault {
				panic(r)
			}
			err = ErrFault
		}
	}(debug.SetPanicOnFault(true))
	return read()
}
