package segment

import (
	"fmt"
	"strconv"
	"strings"
)

// The extensions of a segment's three files.
const (
	LogExt       = ".log"
	IndexExt     = ".index"
	TimeIndexExt = ".timeindex"

	stagedExt  = ".swap"
	baseDigits = 20
)

// Name identifies one of a segment's files. The cleaner's output is staged under a name with its
// generation, until the file that has the plain name can be replaced.
type Name struct {
	Base   int64
	Ext    string
	Staged int64 // the generation; 0 for the plain name
}

func (n Name) String() string {
	if n.Staged == 0 {
		return fmt.Sprintf("%020d%s", n.Base, n.Ext)
	}
	return fmt.Sprintf("%020d%s.%d%s", n.Base, n.Ext, n.Staged, stagedExt)
}

// Plain is the name that Kafka would give the file.
func (n Name) Plain() Name { return Name{Base: n.Base, Ext: n.Ext} }

// ParseName is the inverse of String.
func ParseName(file string) (n Name, ok bool) {
	if len(file) <= baseDigits {
		return n, false
	}
	n.Base, _ = strconv.ParseInt(file[:baseDigits], 10, 64) // The round trip below is the check.
	n.Ext = file[baseDigits:]
	if rest, staged := strings.CutSuffix(n.Ext, stagedExt); staged && rest != "" {
		dot := max(strings.LastIndexByte(rest, '.'), 0)
		n.Ext = rest[:dot]
		n.Staged, _ = strconv.ParseInt(rest[dot+1:], 10, 64)
	}
	known := n.Ext == LogExt || n.Ext == IndexExt || n.Ext == TimeIndexExt
	return n, known && n.Base >= 0 && n.Staged >= 0 && n.String() == file
}
