// Package repair finds the damage in a store, and mends it. Verify only surveys; Repair makes the
// same survey under the store's lock, and then acts on it.
package repair

import (
	"fmt"
	"math"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// Options say what to look at. Only Env and Dir are required.
type Options struct {
	Env vfs.Env
	Dir string
	// ExtraDirs are searched for tables that the manifest does not list.
	ExtraDirs []string
	// Covers picks partitions. Nil is all.
	Covers func(manifest.Key) bool
	// DryRun makes Repair change nothing.
	DryRun bool
	// Progress hears how many bytes of segments have been checked.
	Progress func(done, total int64)
}

// Report is the outcome of a survey.
type Report struct {
	// Broker says that the directory is a Kafka broker's.
	Broker bool
	// Findings are about the store as a whole.
	Findings []Finding
	Tables   []TableReport
}

// TableReport is about one partition.
type TableReport struct {
	manifest.Key
	// These count what is intact.
	Segments       int
	Records, Bytes int64

	Findings []Finding
	// SetAside lists the files in which Repair has put what it could not keep.
	SetAside []string
	// Err is why the partition could not be checked, or not be repaired.
	Err error
}

// Finding is one piece of damage.
type Finding struct {
	Kind    Kind
	Path    string
	Byte    int64 // where it starts in a segment
	Problem string
	// Lost are the offsets whose records it takes. In a compacted log, not all of them had one.
	Lost Range
}

// Kind is what was damaged, which decides what Repair does.
type Kind string

// The kinds of Finding.
const (
	Records  Kind = "records"  // the bytes are set aside, and their offsets stay unused
	Header   Kind = "header"   // outside a batch's checksum, and put right
	Foreign  Kind = "foreign"  // intact batches that are not quite those that were written; they are kept
	Cache    Kind = "cache"    // an index, a file of the key index or the recovery point, which is made again
	Metadata Kind = "metadata" // made again from the segments, with safe settings
	Manifest Kind = "manifest" // made to list the tables that are found
)

// Range is the offsets [From, To).
type Range struct{ From, To int64 }

// Unknown is the To of a range whose end nothing records.
const Unknown = math.MaxInt64

// Empty reports whether r has no offset.
func (r Range) Empty() bool { return r.To <= r.From }

func (r Range) String() string {
	switch r.To {
	case Unknown:
		return fmt.Sprintf("offsets from %d on", r.From)
	case r.From + 1:
		return fmt.Sprintf("offset %d", r.From)
	}
	return fmt.Sprintf("offsets %d to %d", r.From, r.To-1)
}

// Clean reports whether everything was checked, and nothing was found.
func (r *Report) Clean() bool {
	for i := range r.Tables {
		if t := &r.Tables[i]; t.Err != nil || len(t.Findings) > 0 {
			return false
		}
	}
	return len(r.Findings) == 0
}

// Has reports whether there is a finding of the given kind.
func (t *TableReport) Has(kind Kind) bool {
	for i := range t.Findings {
		if t.Findings[i].Kind == kind {
			return true
		}
	}
	return false
}

// Lost returns the offsets that the findings take, in order.
func (t *TableReport) Lost() (lost []Range) {
	for _, f := range t.Findings {
		switch n := len(lost); {
		case f.Lost.Empty():
		case n > 0 && lost[n-1].From <= f.Lost.From && f.Lost.From <= lost[n-1].To:
			lost[n-1].To = max(lost[n-1].To, f.Lost.To)
		default:
			lost = append(lost, f.Lost)
		}
	}
	return lost
}

// ChangesHistory reports whether the repaired log may differ from the one that readers have seen.
func (t *TableReport) ChangesHistory() bool {
	return len(t.Lost()) > 0 || t.Has(Foreign) || t.Has(Metadata)
}
