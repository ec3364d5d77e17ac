package simfs

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

var (
	// ErrInjected is the error of a call that a Hook made fail.
	ErrInjected = errors.New("injected I/O error")
	// ErrDead is the error of every call from a process that has died.
	ErrDead = errors.New("the process is dead")
	// ErrNoDescriptor is the error of a call that a Hook denied a file descriptor.
	ErrNoDescriptor = errors.New("too many open files")
	// ErrBusy is Windows' refusal to touch a file that is in use.
	ErrBusy = errors.New("the file is in use")

	errFull = fmt.Errorf("%w: the simulated disk is full", errs.ErrNoSpace)
)

// Kind names a method of vfs.FS or vfs.File.
type Kind string

// The kinds of Op.
const (
	OpOpen      Kind = "open"
	OpEdit      Kind = "edit"
	OpCreate    Kind = "create"
	OpScratch   Kind = "scratch"
	OpRename    Kind = "rename"
	OpRemove    Kind = "remove"
	OpMkdir     Kind = "mkdir"
	OpList      Kind = "list"
	OpStat      Kind = "stat"
	OpSyncDir   Kind = "syncdir"
	OpLock      Kind = "lock"
	OpLocked    Kind = "locked"
	OpRead      Kind = "read"
	OpWrite     Kind = "write"
	OpSize      Kind = "size"
	OpTruncate  Kind = "truncate"
	OpSync      Kind = "sync"
	OpWriteback Kind = "writeback"
	OpMap       Kind = "map"
	OpClose     Kind = "close" // of a file, a mapping or a lock
)

// Mutates reports whether a call of this kind can change what a crash leaves behind.
func (k Kind) Mutates() bool {
	switch k {
	case OpCreate, OpRename, OpRemove, OpMkdir, OpSyncDir, OpLock, OpWrite, OpTruncate, OpSync:
		return true
	}
	return false
}

// NeedsDescriptor reports whether a call of this kind opens a file, if only for a moment.
func (k Kind) NeedsDescriptor() bool {
	switch k {
	case OpOpen, OpEdit, OpCreate, OpList, OpLock, OpLocked:
		return true
	}
	return false
}

// Op is a call that is about to be made.
type Op struct {
	Kind   Kind
	Path   string // for a call on an open file, the name that it was opened by
	To     string // of a rename
	Offset int64  // of a read or a write
	Length int64  // of a read, a write or a mapping; the new size of a truncation
}

// String describes the call on one line.
func (op Op) String() string {
	switch op.Kind {
	case OpRename:
		return fmt.Sprintf("%s %s to %s", op.Kind, op.Path, op.To)
	case OpRead, OpWrite:
		return fmt.Sprintf("%s %s, %d bytes at %d", op.Kind, op.Path, op.Length, op.Offset)
	case OpTruncate, OpMap:
		return fmt.Sprintf("%s %s, %d bytes", op.Kind, op.Path, op.Length)
	}
	return fmt.Sprintf("%s %s", op.Kind, op.Path)
}

// Fault is what goes wrong with one call.
type Fault int

const (
	// Proceed lets the call run.
	Proceed Fault = iota
	// Fail returns ErrInjected and does nothing, except that a close still closes. After a
	// failed sync or writeback, the file's unsynced sectors can be read but never reach the disk
	// unless they are written again.
	Fail
	// FailLate returns ErrInjected after the call has had its effect. A write is cut short.
	FailLate
	// Die kills the process in place of the call. A write is cut short.
	Die
	// Lack returns ErrNoDescriptor in place of a call that needs one, and lets any other run.
	Lack
)

// Hook is called before each call of a process. No lock is held: it may copy the disk, or make
// calls of its own.
type Hook func(Op) Fault

// Usage is what a process has done so far, and what it holds now.
type Usage struct {
	Calls        int
	BytesRead    int64 // by ReadAt; reading a mapping is not counted
	BytesWritten int64
	OpenFiles    int
	Mappings     int
	Removed      int // open files and mappings whose file no longer has a name
}

// Process is the vfs.FS of one process.
type Process struct {
	disk *Disk

	// Guarded by disk.mu.
	hook    Hook
	dead    bool
	handles map[*handle]struct{}
	usage   Usage
}

var _ vfs.FS = (*Process)(nil)

// Start returns a new process on the machine.
func (d *Disk) Start() *Process { return &Process{disk: d, handles: map[*handle]struct{}{}} }

// Env returns the environment of the process.
func (p *Process) Env() vfs.Env { return vfs.Env{FS: p, Clock: p.disk.clock, Rand: p.disk.random} }

// Intercept sets the process's hook, or clears it if that is nil.
func (p *Process) Intercept(hook Hook) {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	p.hook = hook
}

// Kill ends the process: its files close, its locks end, and its later calls fail with ErrDead.
func (p *Process) Kill() {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	p.kill()
}

func (p *Process) kill() {
	p.dead = true
	for h := range p.handles {
		h.release()
	}
}

// Dead reports whether the process has died.
func (p *Process) Dead() bool {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	return p.dead
}

// Usage returns the process's counts.
func (p *Process) Usage() Usage {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	usage := p.usage
	for h := range p.handles {
		switch h.kind {
		case OpOpen:
			usage.OpenFiles++
		case OpMap:
			usage.Mappings++
		}
		if h.node.removed {
			usage.Removed++
		}
	}
	return usage
}

// call runs effect under the disk's lock, unless the hook decides on a fault that prevents it.
func (p *Process) call(op Op, effect func() error) error {
	return p.faultyCall(op, func(fault Fault) error {
		if fault == Proceed || fault == FailLate && op.Kind.Mutates() {
			return effect()
		}
		return nil
	})
}

// faultyCall is call for an effect that depends on the fault.
func (p *Process) faultyCall(op Op, effect func(Fault) error) error {
	fault := p.consult(op)
	if fault == Lack && op.Kind.NeedsDescriptor() {
		return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: ErrNoDescriptor}
	} else if fault == Lack {
		fault = Proceed
	}
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	err := ErrDead
	if !p.dead {
		p.usage.Calls++
		switch err = effect(fault); fault {
		case Fail, FailLate:
			err = ErrInjected
		case Die:
			p.kill()
			err = ErrDead
		}
	}
	if err != nil {
		return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: err}
	}
	return nil
}

func (p *Process) consult(op Op) Fault {
	p.disk.mu.Lock()
	hook, dead := p.hook, p.dead
	p.disk.mu.Unlock()
	if hook == nil || dead {
		return Proceed
	}
	return hook(op)
}
