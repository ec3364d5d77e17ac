package segment

import (
	"os"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// OpenMapped opens the very file that Memory shows, for sendfile and for the caller to close. It
// returns nil if the name has gone to another file, or if that cannot be ruled out. The mapping
// keeps the file alive, so no other can have taken its identity.
func (s *Segment) OpenMapped() *os.File {
	if s.origin == (vfs.FileID{}) {
		return nil
	}
	f, err := s.OpenFile(LogExt)
	if err != nil {
		return nil
	}
	if info, err := f.Info(); err != nil || info.ID != s.origin {
		_ = f.Close() // It was not even read.
		return nil
	}
	return vfs.TakeOSFile(f)
}
