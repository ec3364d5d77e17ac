package input

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// A Source is an input that can be read more than once. It ends where it ended when it was opened,
// so a file that is still being appended to looks the same to every pass.
type Source struct {
	name    string
	data    io.ReaderAt
	size    int64
	release func() error
}

// Open opens the file at path, or stdin if path is "-". What cannot be read twice, such as a pipe,
// is first copied to a temporary file. The caller must close the Source.
func Open(ctx context.Context, path string, stdin io.Reader) (*Source, error) {
	if path == "-" {
		return spool(ctx, "standard input", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the file's name", err)
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return &Source{name: path, data: file, size: info.Size(), release: file.Close}, nil
	}
	defer file.Close()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a directory; name a file in it", path)
	}
	return spool(ctx, path, file)
}

func spool(ctx context.Context, name string, r io.Reader) (*Source, error) {
	const remedy = "set TMPDIR to a directory with room for it"
	file, err := os.CreateTemp("", "foldlog-input-*")
	if err != nil {
		return nil, fmt.Errorf("keeping a copy of %s: %w; %s", name, err, remedy)
	}
	// Where an open file can be unlinked, not even a kill leaves the copy behind.
	s := &Source{name: name, data: file, release: file.Close}
	if os.Remove(file.Name()) != nil {
		s.release = func() error { return errors.Join(file.Close(), os.Remove(file.Name())) }
	}
	if s.size, err = io.Copy(file, &meter{ctx: ctx, r: r}); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("keeping a copy of %s: %w; %s", name, err, remedy)
	}
	return s, nil
}

// Size is the number of bytes that one pass reads.
func (s *Source) Size() int64 { return s.size }

// Close releases the file, and removes it if it is a temporary copy.
func (s *Source) Close() error { return s.release() }

// extension is that of the name, in lower case and not counting ".gz".
func (s *Source) extension() string {
	return filepath.Ext(strings.TrimSuffix(strings.ToLower(s.name), ".gz"))
}

// unpack starts a pass over the uncompressed bytes. progress may be nil.
func (s *Source) unpack(ctx context.Context, progress func(read int64)) (*bufio.Reader, error) {
	r := bufio.NewReader(&meter{ctx: ctx, r: io.NewSectionReader(s.data, 0, s.size), progress: progress})
	if head, _ := r.Peek(2); !bytes.Equal(head, []byte{0x1f, 0x8b}) {
		return r, nil
	}
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, gzipError(err)
	}
	return bufio.NewReader(gzipReader{unzipped}), nil
}

type gzipReader struct{ r io.Reader }

func (g gzipReader) Read(p []byte) (int, error) {
	n, err := g.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = gzipError(err)
	}
	return n, err
}

func gzipError(err error) error {
	return fmt.Errorf("its gzip data is cut short or damaged (%w); get the file again", err)
}

// A meter reports how much has been read, and stops when its context ends.
type meter struct {
	ctx      context.Context
	r        io.Reader
	read     int64
	progress func(read int64)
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
	return n, err
}
