package partition

import (
	"errors"
	"slices"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// ErrOvertaken is a swap that was planned under other settings. Nothing was changed.
var ErrOvertaken = errors.New("new settings overtook the cleaner")

// ErrInputExpired is a strict rewrite of which retention has taken an input. Nothing was changed.
var ErrInputExpired = errors.New("retention took a segment that was being cleaned")

// Rewrite is the replacement of neighbouring closed segments, written beside them under staged
// names. A log has at most one at a time.
type Rewrite struct {
	// Strict refuses a swap whose output may hold records that have expired since they were copied.
	Strict bool

	log     *Log
	inputs  []segment.Summary
	planned settings.Settings
	next    segment.Tracker // what a new output starts from
	outputs []*segment.Writer
}

// Rewrite starts replacing inputs, as planned under the given metadata. The caller must call Close.
func (l *Log) Rewrite(inputs []segment.Summary, planned *logmeta.Meta) (*Rewrite, error) {
	set, err := l.segments.beginRewrite()
	if err != nil {
		return nil, err
	}
	next := segment.NewTracker(inputs[0].Base, set.Meta.Generation+1, set.Settings.IndexInterval)
	next.Born = inputs[0].Born
	return &Rewrite{log: l, inputs: inputs, planned: planned.Settings, next: next}, nil
}

// Append adds a batch. The output is one segment, or none if it gets no batch, or more than one
// if delete horizons have grown it past what the format can address.
func (r *Rewrite) Append(b batch.Batch) error {
	if len(r.outputs) == 0 || !r.outputs[len(r.outputs)-1].Fits(b) {
		if len(r.outputs) > 0 || !r.next.Fits(b) {
			r.next.Base, r.next.End = b.BaseOffset(), b.BaseOffset()
		}
		w, err := segment.NewWriter(r.log.fs, r.log.dir, r.next)
		if err != nil {
			return err
		}
		r.outputs = append(r.outputs, w)
	}
	return r.outputs[len(r.outputs)-1].Append(b)
}

// Swap syncs the output and commits it in place of the inputs, together with edit. Before the
// commit a crash leaves staged files that no one lists; after it, Sweep only has to rename them.
func (r *Rewrite) Swap(edit func(*logmeta.Meta)) error {
	l := r.log
	var added []*segment.Segment
	for _, w := range r.outputs {
		if err := w.Finish(); err != nil {
			return err
		}
		seg, err := segment.Open(l.fs, l.dir, segment.Tracker{Summary: w.Summary})
		if err != nil {
			return err
		}
		defer seg.Release()
		added = append(added, seg)
	}
	if err := l.syncDir(); err != nil {
		return err
	}
	return l.segments.swap(r, added, edit)
}

// Close ends the rewrite. Sweep then renames its files if it was swapped in, or removes them.
func (r *Rewrite) Close() {
	for _, w := range r.outputs {
		w.Abandon()
	}
	r.log.segments.endRewrite()
	notify(r.log.OnChange)
}

func (l *segmentList) beginRewrite() (*SegmentSet, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkFilesLocked(); err != nil {
		return nil, err
	}
	l.rewriting = true
	return l.current(), nil
}

func (l *segmentList) swap(r *Rewrite, outputs []*segment.Segment, edit func(*logmeta.Meta)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.err(); err != nil {
		return err
	}
	meta := l.current().Meta
	if meta.Settings != r.planned {
		return ErrOvertaken
	}
	// Retention may have taken the oldest inputs meanwhile. Their records then lie below the log's
	// start in the output, where no one reads them.
	inputs := slices.DeleteFunc(slices.Clone(r.inputs), func(sum segment.Summary) bool { return !meta.Lists(sum.Base, sum.Generation) })
	if len(inputs) == 0 {
		return nil
	}
	if r.Strict && len(inputs) < len(r.inputs) {
		return ErrInputExpired
	}
	first, _ := meta.ClosedAt(inputs[0].Base)
	outputs = slices.DeleteFunc(slices.Clone(outputs), func(seg *segment.Segment) bool { return seg.Summary().End <= meta.Start })
	summaries := make([]segment.Summary, len(outputs))
	for i, seg := range outputs {
		summaries[i] = seg.Summary()
	}
	return l.updateLocked(func(m *logmeta.Meta) {
		m.Closed = slices.Replace(m.Closed, first, first+len(inputs), summaries...)
		m.Generation = r.next.Generation
		edit(m)
	}, outputs...)
}

func (l *segmentList) endRewrite() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rewriting = false
	l.sweepNeeded.Store(true)
}
