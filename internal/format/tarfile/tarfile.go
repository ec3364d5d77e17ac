// Package tarfile writes a tar of directories and plain files.
//
// The standard library's archive/tar imports os/user, which links the C library wherever cgo is on. A program that
// imports only package store is static today, and must stay so. That is why this writer exists, and why reading,
// which only the command does, is left to package tarread behind an interface.
package tarfile

import (
	"errors"
	"fmt"
	"io"
	"strconv"
)

// Block is the unit of a tar. Two empty ones end it.
const Block = 512

// The kinds of entry, by their letters in a header.
const (
	File     = '0'
	Dir      = '5'
	extended = 'x'
)

// Entry describes one file or directory.
type Entry struct {
	Kind             byte
	Name             string
	Mode, Size, Time int64 // The size is below 8 GiB, and the time is in seconds since 1970.
	UID, GID         int
}

// Reader gives a tar's entries, and the bytes of the last.
type Reader interface {
	// Next returns io.EOF after the last entry.
	Next() (Entry, error)
	io.Reader
}

var errSize = errors.New("a tar entry's bytes are not as many as its header says")

// Writer writes POSIX's format, with extended headers where a value does not fit.
type Writer struct {
	w             io.Writer
	left, padding int64
}

// NewWriter returns a writer to w.
func NewWriter(w io.Writer) *Writer { return &Writer{w: w} }

// Begin starts an entry, whose bytes must follow.
func (w *Writer) Begin(e Entry) error {
	const nameBytes, mostID, mostTime = 100, 1<<21 - 1, 1<<33 - 1
	var records []byte
	if len(e.Name) > nameBytes {
		records, e.Name = appendRecord(records, "path", e.Name), e.Name[:nameBytes]
	}
	if max(e.UID, e.GID) > mostID {
		records = appendRecord(appendRecord(records, "uid", strconv.Itoa(e.UID)), "gid", strconv.Itoa(e.GID))
		e.UID, e.GID = 0, 0
	}
	e.Time = min(max(e.Time, 0), mostTime)
	if records != nil {
		if err := w.writeHeader(Entry{Kind: extended, Name: "foldlog.pax", Size: int64(len(records))}); err != nil {
			return err
		}
		if _, err := w.Write(records); err != nil {
			return err
		}
	}
	return w.writeHeader(e)
}

// appendRecord appends a line of an extended header. It starts with its own length, digits included.
func appendRecord(records []byte, key, value string) []byte {
	line := " " + key + "=" + value + "\n"
	length := len(line) + len(strconv.Itoa(len(line)+len(strconv.Itoa(len(line)))))
	return append(strconv.AppendInt(records, int64(length), 10), line...)
}

func (w *Writer) writeHeader(e Entry) error {
	const atMode, atSum, atMagic = 100, 148, 257
	var header [Block]byte
	copy(header[:], e.Name)
	// While the checksum is added up, its field counts as spaces.
	copy(header[atMode:], fmt.Sprintf("%07o\x00%07o\x00%07o\x00%011o\x00%011o\x00%8s%c", e.Mode, e.UID, e.GID, e.Size, e.Time, "", e.Kind))
	copy(header[atMagic:], "ustar\x0000")
	sum := 0
	for _, b := range header {
		sum += int(b)
	}
	copy(header[atSum:], fmt.Sprintf("%06o\x00", sum))
	if err := w.endEntry(header[:]); err != nil {
		return err
	}
	w.left, w.padding = e.Size, -e.Size&(Block-1)
	return nil
}

// endEntry pads the last entry, and writes what follows it.
func (w *Writer) endEntry(next []byte) error {
	if w.left != 0 {
		return errSize
	}
	_, err := w.w.Write(append(make([]byte, w.padding), next...))
	return err
}

// Write adds bytes to the entry.
func (w *Writer) Write(p []byte) (int, error) {
	if int64(len(p)) > w.left {
		return 0, errSize
	}
	n, err := w.w.Write(p)
	w.left -= int64(n)
	return n, err
}

// Close ends the tar, and leaves the underlying writer open.
func (w *Writer) Close() error { return w.endEntry(make([]byte, 2*Block)) }
