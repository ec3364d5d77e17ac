package cli

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/foldlog/foldlog/store"
)

// maxBands keeps the picture of any log, with the lines around it, on a screen of 24 rows.
const maxBands = 13

// A band is one row of the picture: a segment, or a run of segments in one state.
type band struct {
	state                segmentState
	segments             int
	base, end            int64
	bytes, records, live int64
	newest               int64 // in milliseconds, if there are records
}

func (s *partStat) bands() []band {
	for perBand := max(s.Segments/maxBands, 1); ; perBand += 1 + perBand/50 {
		if bands := s.bandsOf(perBand); len(bands) <= maxBands || perBand >= s.Segments {
			return bands
		}
	}
}

func (s *partStat) bandsOf(perBand int) []band {
	var bands []band
	for i, seg := range s.layout.Segments {
		if n := len(bands); n == 0 || bands[n-1].state != s.state(i) || bands[n-1].segments == perBand {
			bands = append(bands, band{state: s.state(i), base: max(seg.Base, s.StartOffset), newest: math.MinInt64})
		}
		b := &bands[len(bands)-1]
		b.segments, b.end = b.segments+1, seg.End
		b.bytes, b.records, b.live = b.bytes+seg.Size, b.records+seg.Records, b.live+seg.Live
		if seg.Records > 0 {
			b.newest = max(b.newest, seg.MaxTime)
		}
	}
	return bands
}

func (b band) cells(now time.Time) []string {
	offsets, old, live := strconv.FormatInt(b.base, 10)+"-", "-", "-"
	if b.end > b.base {
		offsets += strconv.FormatInt(b.end-1, 10)
	}
	if b.records > 0 {
		old, live = age(max(now.Sub(time.UnixMilli(b.newest)), time.Second)), percent(float64(b.live)/float64(b.records))
	}
	return []string{offsets, strconv.Itoa(b.segments), old, byteSize(b.bytes), live, string(b.state)}
}

// percent keeps 0% and 100% for when they are exact.
func percent(share float64) string {
	if share > 0 && share < 0.01 {
		return "<1%"
	}
	return fmt.Sprintf("%d%%", int(share*100+1e-9))
}

var stateColors = map[segmentState]int{stateClean: 32, stateDirty: 33, stateClosed: 34, stateActive: 36}

func (c *console) drawLog(s partStat, now time.Time) error {
	fmt.Fprintf(c.out, "%s: %s, %s, %s in %s\n%s\n\n", s.title, count(s.Keys, "key"), count(s.Records, "record"),
		byteSize(s.Bytes), count(s.Segments, "segment"), escape(s.layout.Dir))
	c.drawBands(s.bands(), now)
	fmt.Fprintln(c.out)
	c.paragraph("Retention", s.nextRetention(now))
	c.paragraph("Cleaner", s.nextCleaning())
	if s.HeldBack != "" {
		c.paragraph("Held back", escape(strings.ReplaceAll(s.HeldBack, "\n", "; ")))
	}
	label := "Cursors"
	if len(s.layout.Cursors) == 0 {
		c.paragraph(label, "none")
	}
	for _, cursor := range s.layout.Cursors {
		c.paragraph(label, escape(cursor.Name+" at "+describePosition(cursor.Position)))
		label = ""
	}
	return c.out.Flush()
}

func describePosition(text string) string {
	var p store.Position
	if p.UnmarshalText([]byte(text)) != nil || p.Offset() < 0 {
		return text
	}
	return fmt.Sprintf("offset %d", p.Offset())
}

// drawBands gives the bars what width the figures leave.
func (c *console) drawBands(bands []band, now time.Time) {
	const segmentsColumn, stateColumn = 1, 5
	rows := [][]string{{"OFFSETS", "SEGMENTS", "AGE", "SIZE", "LIVE", "STATE"}}
	largest, grouped := int64(1), false
	for _, b := range bands {
		rows = append(rows, b.cells(now))
		largest, grouped = max(largest, b.bytes), grouped || b.segments > 1
	}
	lines := make([]string, len(rows))
	for column := range rows[0] {
		if column == segmentsColumn && !grouped {
			continue
		}
		width := 0
		for _, row := range rows {
			width = max(width, len(row[column]))
		}
		if column == 0 || column == stateColumn {
			width = -width
		}
		for i, row := range rows {
			lines[i] += fmt.Sprintf("%*s  ", width, row[column])
		}
	}
	const legend, narrowest, widest = "█ live ░ not", 12, 60
	room := min(max(c.width-1-len(lines[0]), narrowest), widest)
	fmt.Fprintln(c.out, lines[0]+legend)
	for i, b := range bands {
		bar := b.bar(float64(room) / float64(largest))
		if c.color && bar != "" {
			bar = fmt.Sprintf("\x1b[%dm%s\x1b[0m", stateColors[b.state], bar)
		}
		fmt.Fprintln(c.out, strings.TrimRight(lines[i+1]+bar, " "))
	}
}

// bar is as long as the band is large, and solid for the share of its records that are live.
func (b band) bar(cellsPerByte float64) string {
	if b.bytes == 0 {
		return ""
	}
	length := max(int(math.Round(float64(b.bytes)*cellsPerByte)), 1)
	solid := int(math.Round(float64(length) * float64(b.live) / float64(max(b.records, 1))))
	return strings.Repeat("█", solid) + strings.Repeat("░", length-solid)
}

// paragraph wraps text beside a label.
func (c *console) paragraph(label, text string) {
	const indent = "          "
	line := (label + indent)[:len(indent)]
	for word := range strings.FieldsSeq(text) {
		if len(line) > len(indent) && len(line)+1+len(word) >= c.width {
			fmt.Fprintln(c.out, line)
			line = indent
		}
		line += " " + word
	}
	fmt.Fprintln(c.out, line)
}

func (s *partStat) nextRetention(now time.Time) string {
	l := &s.layout
	if l.RetainedStart > l.Start {
		return fmt.Sprintf("will delete offsets %d-%d at the next check", l.Start, l.RetainedStart-1)
	}
	var rules []string
	if keep := l.Settings.RetentionTime; keep > 0 {
		rule := "keeps " + age(keep)
		if len(l.Segments) > 0 && l.Segments[0].Records > 0 {
			rule += ": the oldest segment expires in " + age(time.UnixMilli(l.Segments[0].MaxTime).Add(keep).Sub(now))
		}
		rules = append(rules, rule)
	}
	if keep := l.Settings.RetentionBytes; keep > 0 {
		rule := "keeps " + byteSize(keep)
		if len(l.Segments) > 1 {
			rule += ": the oldest segment goes after " + byteSize(keep-(s.Bytes-l.Segments[0].Size)) + " more"
		}
		rules = append(rules, rule)
	}
	if len(rules) == 0 {
		return "none: nothing expires"
	}
	return strings.Join(rules, "; ")
}

func (s *partStat) nextCleaning() string {
	l := &s.layout
	dirty, threshold := percent(l.Cleaner.Ratio), percent(l.Settings.MinDirtyRatio)
	var next string
	switch {
	case l.Cleaner.Overdue:
		next = fmt.Sprintf("will compact below offset %d at the next check: a deadline has passed", l.Cleaner.End)
	case l.Cleaner.Compact:
		next = fmt.Sprintf("will compact below offset %d at the next check: %s is dirty", l.Cleaner.End, dirty)
	case l.Cleaner.Expired:
		next = "will remove expired tombstones at the next check"
	case l.Settings.KeepHistory:
		next = "never compacts: the table keeps history"
	default:
		next = fmt.Sprintf("waits: %s of the log below offset %d is dirty, and it starts above %s", dirty, l.Cleaner.End, threshold)
		if l.Cleaner.End <= l.Start {
			next = "waits: no closed segment is old enough to compact"
		}
	}
	if l.ErasurePending {
		next += "; erased records are in the files until 'foldlog compact'"
	}
	return next
}
