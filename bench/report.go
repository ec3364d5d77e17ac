package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
)

type unit int

const (
	perSecond unit = iota // more is better; for the others, less
	seconds
	plain
	bytesPerSecond // more is better
)

func (u unit) format(v float64) string {
	switch {
	case v == 0:
		return "–"
	case u == bytesPerSecond:
		return round3(v/1e9) + " GB/s"
	case u == perSecond && v >= 1e6:
		return round3(v/1e6) + "M/s"
	case u == perSecond:
		return round3(v/1e3) + "k/s"
	case u == seconds && v < 1e-3:
		return round3(v*1e6) + " µs"
	case u == seconds && v < 1:
		return round3(v*1e3) + " ms"
	case u == seconds:
		return round3(v) + " s"
	}
	return round3(v)
}

// round3 keeps three significant digits.
func round3(v float64) string {
	return strconv.FormatFloat(v, 'f', max(2-int(math.Floor(math.Log10(v))), 0), 64)
}

// advantage is how many times better a is than b, or zero if either was not measured.
func (u unit) advantage(a, b float64) float64 {
	switch {
	case a == 0 || b == 0:
		return 0
	case u == perSecond || u == bytesPerSecond:
		return a / b
	}
	return b / a
}

// ratio is how many times better foldlog is than the row's peer.
func (r row) ratio(s samples) float64 {
	return r.unit.advantage(s.median(ours+"/"+r.figure), s.median(r.peer+"/"+r.figure))
}

// comparison is the Markdown table of rows for the named engines.
func comparison(rows []row, names []string, s samples) string {
	lines := [][]string{append(append([]string{"workload"}, names...), "ratio")}
	for _, r := range rows {
		if len(s[ours+"/"+r.figure]) == 0 {
			continue
		}
		line := []string{r.label}
		for _, name := range names {
			line = append(line, r.unit.format(s.median(name+"/"+r.figure)))
		}
		line = append(line, "–") // The peer may not have run.
		if ratio := r.ratio(s); ratio > 0 {
			line[len(line)-1] = fmt.Sprintf("%.2f× %s", ratio, r.peer)
		}
		lines = append(lines, line)
	}
	return markdown(lines)
}

func markdown(lines [][]string) string {
	var out strings.Builder
	for i, line := range lines {
		out.WriteString("| " + strings.Join(line, " | ") + " |\n")
		if i == 0 {
			out.WriteString(strings.Repeat("| --- ", len(line)) + "|\n")
		}
	}
	return out.String()
}

// replaceSection puts text between a document's two markers for name.
func replaceSection(path, name, text string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	begin, end := "<!-- "+name+" -->\n", "<!-- /"+name+" -->\n"
	before, rest, _ := strings.Cut(string(data), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s has no section between %q and %q", path, begin, end)
	}
	return os.WriteFile(path, []byte(before+begin+text+end+after), 0o666)
}

// chart draws each row's ratio as a bar from 1×, on a logarithmic scale.
func chart(rows []row, s samples) []byte {
	const width, step, top, parity, perDoubling = 800, 26, 56, 380, 52
	x := func(ratio float64) float64 { return parity + perDoubling*max(min(math.Log2(ratio), 5.6), -2.5) }
	var out bytes.Buffer
	height := top + step*len(rows) + 10
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-weight="bold">How many times better foldlog is than its peer, in one run</text>
<text x="10" y="40" fill="#555">Logarithmic scale. Orange bars are where the peer is better.</text>
`, width, height)
	for i, r := range rows {
		ratio := r.ratio(s)
		y, colour := top+step*i, "#2b6cb0"
		if ratio < 1 {
			colour = "#dd6b20"
		}
		fmt.Fprintf(&out, "<text x=\"10\" y=\"%d\">%s</text>\n", y+14, strings.ReplaceAll(r.label, "`", ""))
		fmt.Fprintf(&out, "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"18\" fill=\"%s\"/>\n", min(x(ratio), parity), y, math.Abs(x(ratio)-parity), colour)
		label := max(x(ratio), parity)
		fmt.Fprintf(&out, "<text x=\"%.1f\" y=\"%d\">%.1f× %s</text>\n", label+8, y+14, ratio, r.peer)
	}
	fmt.Fprintf(&out, "<rect x=\"%d\" y=\"%d\" width=\"1\" height=\"%d\" fill=\"#888\"/>\n</svg>\n", parity, top-4, step*len(rows))
	return out.Bytes()
}
