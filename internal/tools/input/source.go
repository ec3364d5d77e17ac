package input

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
)

// A Source is an input that can be read more than once. It ends where it ended when it was opened,
// so a file that is still being appended to looks the same to every pass.
type Source struct {
	name    string
	data    io.ReaderAt
	size    int64
	rest    io.Reader // of a pipe that is not yet copied whole; reading it extends data
	release func() error
}

// Open opens the file at path, or stdin if path is "-". What cannot be read twice, such as a pipe,
// is first copied to a temporary file. The caller must close the Source.
func Open(ctx context.Context, path string, stdin io.Reader) (*Source, error) {
	if path == "-" {
		return spool(ctx, "standard input", io.NopCloser(stdin))
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory; name a file in it", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the file's name", err)
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return &Source{name: path, data: file, size: info.Size(), release: file.Close}, nil
	}
	return spool(ctx, path, file)
}

// spool copies r, which it closes with the Source.
func spool(ctx context.Context, name string, r io.ReadCloser) (*Source, error) {
	const failure = "keeping a copy of it: %w; set TMPDIR to a directory with room for it"
	file, err := os.CreateTemp("", "foldlog-input-*")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: "+failure, name, err), r.Close())
	}
	// Where an open file can be unlinked, not even a kill leaves the copy behind.
	s := &Source{name: name, data: file, release: func() error { return errors.Join(r.Close(), file.Close()) }}
	if err := os.Remove(file.Name()); err != nil {
		s.release = func() error { return errors.Join(r.Close(), file.Close(), os.Remove(file.Name())) }
	}
	// An endless line must not fill the disk, so the copying stops at a very long one. The passes
	// take over from there, as only they can tell a row past the limit from a JSON array on one line.
	const longLine = 32 << 20
	s.rest = io.MultiReader(&meter{ctx: ctx, r: io.TeeReader(r, file), explain: failure}) // its EOF is final
	lines := bufio.NewReaderSize(&meter{ctx: ctx, r: s.rest, progress: func(read int64) { s.size = read }}, longLine)
	for err == nil {
		_, err = lines.ReadSlice('\n')
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), s.Close())
	}
	return s, nil
}

// Size is the number of bytes that one pass reads; of a pipe with a very long line, it reads more.
func (s *Source) Size() int64 { return s.size }

// Close releases the file, and removes it if it is a temporary copy.
func (s *Source) Close() error { return s.release() }

// unpack starts a pass over the uncompressed bytes. progress may be nil.
func (s *Source) unpack(ctx context.Context, progress func(read int64)) *bufio.Reader {
	var data io.Reader = io.NewSectionReader(s.data, 0, s.size)
	if s.rest != nil {
		data = io.MultiReader(io.NewSectionReader(s.data, 0, math.MaxInt64), s.rest)
	}
	r := bufio.NewReader(&meter{ctx: ctx, r: data, progress: progress})
	if head, _ := r.Peek(2); string(head) != "\x1f\x8b" {
		return r
	}
	unzipped := new(gzip.Reader)
	_ = unzipped.Reset(r) // whose error each Read returns too
	return bufio.NewReader(&meter{ctx: ctx, r: unzipped, explain: "its gzip data is cut short or damaged (%w); get the file again"})
}

// A meter reports how much has been read, and stops when its context ends.
type meter struct {
	ctx      context.Context
	r        io.Reader
	read     int64
	progress func(read int64) // may be nil
	explain  string           // if set, a format that wraps r's errors
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.r.Read(p)
	m.read += int64(n)
	if m.progress != nil {
		m.progress(m.read)
	}
	if err != nil && !errors.Is(err, io.EOF) && m.explain != "" {
		err = fmt.Errorf(m.explain, err)
	}
	return n, err
}
