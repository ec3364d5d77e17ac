// Package dump prints a segment's files in the lines of Kafka's DumpLogSegments.
package dump

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// A Dumper prints files to Out.
type Dumper struct {
	FS  vfs.FS
	Out io.Writer
	// Records prints each record under its batch, as --print-data-log does.
	Records bool
	// Escape, if set, is applied to every line before it is printed.
	Escape func(string) string
}

// Check returns ErrInvalid unless path is named as one of a segment's three files.
func Check(path string) error {
	_, err := baseOffset(path)
	return err
}

func baseOffset(path string) (int64, error) {
	digits, _, _ := strings.Cut(filepath.Base(path), ".")
	base, err := strconv.ParseUint(digits, 10, 63)
	if ext := filepath.Ext(path); err != nil || ext != segment.LogExt && ext != segment.IndexExt && ext != segment.TimeIndexExt {
		return 0, fmt.Errorf("%w: %s is no segment's file; give a .log, .index or .timeindex that is named for its first offset",
			errs.ErrInvalid, path)
	}
	return int64(base), nil
}

// File prints one file. If the file is damaged, it prints what Kafka would and then returns
// ErrCorrupt for the first fault. Zeros that a writer has put ahead of itself are not damage.
func (d *Dumper) File(ctx context.Context, path string) error {
	base, err := baseOffset(path)
	if err != nil {
		return err
	}
	f, err := open(d.FS, path)
	if err != nil {
		return err
	}
	defer f.Close()
	j := &job{Dumper: d, ctx: ctx, file: f, base: base}
	j.printf("Dumping %s", f.path)
	if filepath.Ext(path) == segment.LogExt {
		err = j.log()
	} else {
		err = j.index()
	}
	switch {
	case j.halted != nil:
		return j.halted
	case err != nil:
		return err
	}
	return j.damage
}

type file struct {
	vfs.File
	path string
	size int64
}

func open(fsys vfs.FS, path string) (file, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return file{}, err
	}
	size, err := f.Size()
	if err != nil {
		_ = f.Close() // It was only read.
		return file{}, err
	}
	// Java drops a repeated separator, and leaves the rest of a path as it was given.
	const separator = string(filepath.Separator)
	for path = filepath.FromSlash(path); strings.Contains(path[1:], separator+separator); {
		path = path[:1] + strings.ReplaceAll(path[1:], separator+separator, separator)
	}
	return file{f, path, size}, nil
}

// A job is the printing of one file.
type job struct {
	*Dumper
	ctx  context.Context
	file file
	base int64

	halted error // why nothing more is printed
	damage error // the first fault found
}

func (j *job) printf(format string, args ...any) {
	if j.halted == nil {
		j.halted = j.ctx.Err()
	}
	if j.halted != nil {
		return
	}
	line := fmt.Sprintf(format, args...)
	if j.Escape != nil {
		line = j.Escape(line)
	}
	_, j.halted = io.WriteString(j.Out, line+"\n")
}

func (j *job) fault(position int64, cause error) {
	const remedy = "'foldlog verify' says which offsets that affects"
	if j.damage == nil {
		j.damage = fmt.Errorf("%w: %s is damaged at byte %d: %w; %s", errs.ErrCorrupt, j.file.path, position, cause, remedy)
	}
}
