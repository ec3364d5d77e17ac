package keyindex

import (
	"slices"

	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// NextMerge returns the last few of runs, if they are due to be merged and have at most limit entries together.
//
// A run is merged with all after it once those have two and a half times its entries. Runs of one size thus go
// four at a time, each entry is written again only when its run grows fourfold, and a table has a few runs
// for each such step. With finalOnly, so is a run that is not Final.
func NextMerge(runs []*Run, limit int64, finalOnly bool) []*Run {
	var due []*Run
	var later int64
	for i, r := range slices.Backward(runs) {
		if later+r.Entries > limit {
			break
		}
		if finalOnly && !r.Final() || i < len(runs)-1 && 5*r.Entries <= 2*later {
			due = runs[i:]
		}
		later += r.Entries
	}
	return due
}

// NextPurge returns the first few of runs, if they hold what has to go.
//
// Where the table has a deadline, that is any key that has left the log. It is also most of the entries, once
// the cleaner has taken their records. With thorough it is any entry of a record that is gone, and any
// second run.
func NextPurge(runs []*Run, log partition.Extent, thorough bool) []*Run {
	if len(runs) == 0 {
		return nil
	}
	meta := log.Meta
	trimmed, cleaned, losers := runs[0].Start < meta.Start, false, 0
	if trimmed && runs[0].From < meta.Start {
		losers = 1
	}
	for i, r := range runs {
		cleaned = cleaned || r.Generation < meta.Generation
		if r.hasLostKeys(meta) {
			losers = i + 1
		}
	}
	switch {
	case thorough && (len(runs) > 1 || cleaned || losers > 0 || !runs[0].Final()), (cleaned || trimmed) && mostlyGone(runs, log):
		return runs
	case meta.Settings.MaxCompactionLag > 0:
		return runs[:losers]
	}
	return nil
}

// hasLostKeys reports whether the run may have a tombstone that the cleaner has removed.
func (r *Run) hasLostKeys(meta *logmeta.Meta) bool {
	return r.KeyRemovals != meta.Cleaning.KeyRemovals() && meta.Cleaning.MayMissDelete(r.From)
}

func mostlyGone(runs []*Run, log partition.Extent) bool {
	// A record has at most two entries, and a small index is not worth a merge.
	const perRecord, slack = 3, 64 << 10
	records := log.Active().Summary().Records
	for i := range log.Meta.Closed {
		records += log.Meta.Closed[i].Records
	}
	return Entries(runs) > perRecord*records+slack
}

// Entries is the number of versions in some runs.
func Entries(runs []*Run) (n int64) {
	for _, r := range runs {
		n += r.Entries
	}
	return n
}
