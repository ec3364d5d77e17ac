// Command bench measures foldlog beside other stores, and rewrites the tables and the chart of
// docs/performance.md. Each trial runs in a process of its own, engines take turns, and the median
// of the rounds counts.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	suite     = flag.String("suite", "peers", "what to measure: peers, scale, shapes, sustained or kafka")
	rounds    = flag.Int("rounds", 3, "how often each trial runs")
	only      = flag.String("only", "", "run only these trials and engines, such as get,foldlog,pogreb")
	docs      = flag.String("docs", "", "the directory whose performance.md and chart to rewrite; by default the tables are only printed")
	scratch   = flag.String("dir", "", "where to keep the stores; by default the system's temporary directory")
	duration  = flag.Duration("duration", 10*time.Minute, "the length of each sustained run")
	scaleKeys = flag.Int("keys", 20_000_000, "the size of the scale suite's large table")
	profile   = flag.String("cpuprofile", "", "write each of foldlog's trials' CPU profile to this prefix + its name")
	child     = flag.String("trial", "", "run this one engine/trial in -dir, and print its figures (for the command's own use)")
)

var suites = map[string]func(dir string) (string, error){
	"kafka":     runKafka,
	"peers":     runPeers,
	"scale":     runScale,
	"shapes":    runShapes,
	"sustained": runSustained,
}

func main() {
	flag.Parse()
	run := runSuite
	if *child != "" {
		run = runChild
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runSuite() error {
	if suites[*suite] == nil || *rounds < 1 {
		return errors.New("no such suite, or no rounds; see -help")
	}
	if *docs != "" && *only != "" {
		return errors.New("the documented tables come from one whole run; drop -only or -docs")
	}
	dir, err := os.MkdirTemp(*scratch, "foldlog-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	table, err := suites[*suite](dir)
	if err != nil {
		return err
	}
	fmt.Print(table)
	if *docs == "" {
		return nil
	}
	return replaceSection(filepath.Join(*docs, "performance.md"), *suite, table)
}

// chosen reports whether -only lets name run, which is one of names.
func chosen(name string, names []string) bool {
	asked := strings.Split(*only, ",")
	return slices.Contains(asked, name) || !slices.ContainsFunc(names, func(n string) bool { return slices.Contains(asked, n) })
}

// spawn runs a trial in a new process, and returns its figures.
func spawn(name, dir string) (f figures, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "-trial", name, "-dir", dir, "-duration", duration.String(), "-cpuprofile", *profile,
		"-keys", strconv.Itoa(*scaleKeys))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &f)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	fmt.Fprintln(os.Stderr, name, f)
	return f, nil
}

func runChild() error {
	owner, name, _ := strings.Cut(*child, "/")
	if *profile != "" && !slices.Contains(engineNames()[1:], owner) {
		file, err := os.Create(*profile + strings.ReplaceAll(name, "/", "-"))
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	var f figures
	var err error
	switch owner {
	case "shapes":
		f, err = runShape(name, *scratch)
	case "scale":
		f, err = runScaleTrial(name, *scratch)
	case "sustained":
		f, err = sustain(*scratch, name == "cleaning", *duration)
	default:
		f, err = runTrial(owner, name, *scratch)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(f)
}

// samples collects each figure's value from every round.
type samples map[string][]float64

func (s samples) add(prefix string, f figures) {
	for name, value := range f {
		s[prefix+name] = append(s[prefix+name], value)
	}
}

// median is zero for a figure that was not measured.
func (s samples) median(name string) float64 {
	if len(s[name]) == 0 {
		return 0
	}
	return percentile(s[name], 0.5)
}
