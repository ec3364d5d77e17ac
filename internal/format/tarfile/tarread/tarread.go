// Package tarread reads any tar, through the standard library. Package store must not import it: see package tarfile.
package tarread

import (
	"archive/tar"
	"io"

	"github.com/foldlog/foldlog/internal/format/tarfile"
)

type reader struct{ *tar.Reader }

// New returns a reader of the tar in r.
func New(r io.Reader) tarfile.Reader { return reader{tar.NewReader(r)} }

func (r reader) Next() (tarfile.Entry, error) {
	h, err := r.Reader.Next()
	if err != nil {
		return tarfile.Entry{}, err
	}
	return tarfile.Entry{Kind: h.Typeflag, Name: h.Name, Mode: h.Mode, Size: h.Size, Time: h.ModTime.Unix(), UID: h.Uid, GID: h.Gid}, nil
}
