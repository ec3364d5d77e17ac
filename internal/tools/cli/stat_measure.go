package cli

import (
	"path/filepath"
	"time"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/tools/recordline"
)

// A partStat sums up one partition. Its exported fields are a line of stat's JSON.
type partStat struct {
	subject
	Dir         string  `json:"dir"`
	Policy      string  `json:"policy"`
	Bytes       int64   `json:"bytes"`
	Segments    int     `json:"segments"`
	Records     int64   `json:"records"`
	Keys        int64   `json:"keys"`
	StartOffset int64   `json:"start_offset"`
	EndOffset   int64   `json:"end_offset"`
	DirtyRatio  float64 `json:"dirty_ratio"`

	Groups    []groupStat    `json:"groups,omitempty"`
	Consumers []consumerStat `json:"consumers,omitempty"`
	HeldBack  string         `json:"held_back,omitempty"`

	title  string
	layout table.Layout
}

func measure(t *topic, p part, cs commits) (partStat, error) {
	l, err := (*table.Table)(p.Table).Layout()
	if err != nil {
		return partStat{}, err
	}
	s := partStat{
		subject: t.subject(p), Dir: filepath.Dir(l.Dir), Policy: l.Settings.Properties()["cleanup.policy"],
		Segments: len(l.Segments), StartOffset: l.Start, EndOffset: l.End, DirtyRatio: l.Cleaner.Ratio,
		title: t.title(p), layout: l,
	}
	if l.HeldBack != nil {
		s.HeldBack = l.HeldBack.Error()
	}
	for _, seg := range l.Segments {
		s.Bytes, s.Records, s.Keys = s.Bytes+seg.Size, s.Records+seg.Records, s.Keys+seg.Live
	}
	cs.addTo(&s, manifest.Key{Name: t.name, Partition: p.number})
	s.Consumers, err = readConsumers(t.store, p.Table)
	return s, err
}

// A segmentState is how stat marks a segment.
type segmentState string

const (
	stateClean  segmentState = "clean"
	stateDirty  segmentState = "dirty"
	stateClosed segmentState = "closed" // neither, since its table is never compacted
	stateActive segmentState = "active"
)

func (s *partStat) state(i int) segmentState {
	switch {
	case i == s.Segments-1:
		return stateActive
	case s.layout.Settings.KeepHistory:
		return stateClosed
	case s.layout.Segments[i].Dirty:
		return stateDirty
	}
	return stateClean
}

type partDetail struct {
	partStat
	RetainedStart int64             `json:"start_offset_after_retention"`
	CleaningDue   bool              `json:"cleaning_due"`
	SegmentList   []segmentDetail   `json:"segment_list"`
	Cursors       map[string]string `json:"cursors"`
}

type segmentDetail struct {
	BaseOffset int64        `json:"base_offset"`
	EndOffset  int64        `json:"end_offset"`
	Bytes      int64        `json:"bytes"`
	Records    int64        `json:"records"`
	Live       int64        `json:"live"`
	NewestTime string       `json:"newest_time,omitempty"`
	State      segmentState `json:"state"`
}

func (s *partStat) detail() partDetail {
	l := &s.layout
	d := partDetail{
		partStat: *s, RetainedStart: l.RetainedStart, CleaningDue: l.Cleaner.Compact || l.Cleaner.Expired,
		SegmentList: []segmentDetail{}, Cursors: map[string]string{},
	}
	for i, seg := range l.Segments {
		detail := segmentDetail{BaseOffset: seg.Base, EndOffset: seg.End, Bytes: seg.Size, Records: seg.Records, Live: seg.Live, State: s.state(i)}
		if seg.Records > 0 {
			detail.NewestTime = time.UnixMilli(seg.MaxTime).UTC().Format(recordline.TimeLayout)
		}
		d.SegmentList = append(d.SegmentList, detail)
	}
	for _, c := range l.Cursors {
		d.Cursors[c.Name] = c.Position
	}
	return d
}
