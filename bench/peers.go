package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A row is one line of the comparison.
type row struct {
	figure, label string
	unit          unit
	peer          string
}

var peerRows = []row{
	{"put", "put, one writer, interval flush", perSecond, "Pebble"},
	{"put-synced", "put, one writer, synced", perSecond, "Pebble"},
	{"put-64", "put, 64 writers, synced", perSecond, "Pebble"},
	{"batch", "batches of 1,000, synced", perSecond, "Pebble"},
	{"get", "random get, after reopening", perSecond, "pogreb"},
	{"append", "the same, with `AppendValue`", perSecond, "pogreb"},
	{"append-2", "two readers with it", perSecond, "pogreb"},
	{"mixed-get", "random get, values of 20 B to 4 KB", perSecond, "pogreb"},
	{"scan", "scan in key order, values borrowed", perSecond, "Pebble"},
	{"scan-back", "the same, last key first", perSecond, "Pebble"},
	{"mixed-scan", "scan, values of 20 B to 4 KB", perSecond, "Pebble"},
	{"scan-keys", "scan of keys alone", perSecond, "bbolt"},
	{"replay", "replay, values borrowed", perSecond, "NATS"},
	{"latency", "put to subscriber, median", seconds, "Badger"},
	{"overwrite", "overwrite 20 times, compact", seconds, "Pebble"},
	{"disk", "disk after that ÷ live bytes", plain, "Pebble"},
	{"put-disk", "disk after single puts ÷ live bytes", plain, "Pebble"},
	{"open", "open and first get", seconds, "Pebble"},
	{"heap", "heap after opening, bytes a key", plain, "Pebble"},
}

func engineNames() (names []string) {
	for _, e := range engines {
		names = append(names, e.name)
	}
	return names
}

func runPeers(dir string) (string, error) {
	var trialNames []string
	for _, t := range peerTrials {
		trialNames = append(trialNames, t.name)
	}
	names := slices.DeleteFunc(engineNames(), func(name string) bool { return !chosen(name, engineNames()) })
	measured := samples{}
	for round := range *rounds {
		for _, t := range peerTrials {
			for i := 0; i < len(names) && chosen(t.name, trialNames); i++ {
				name := names[(i+round)%len(names)] // No engine always follows the same other.
				f, err := spawnTrial(name, t, dir)
				if err != nil {
					return "", err
				}
				measured.add(name+"/", f)
			}
		}
	}
	if *docs != "" {
		if err := os.WriteFile(filepath.Join(*docs, "performance.svg"), chart(peerRows, measured), 0o666); err != nil {
			return "", err
		}
	}
	return comparison(peerRows, names, measured), nil
}

func spawnTrial(name string, t trial, dir string) (figures, error) {
	if !t.loaded {
		dir = filepath.Join(dir, "new")
		defer os.RemoveAll(dir)
		return spawn(name+"/"+t.name, dir)
	}
	dir = filepath.Join(dir, name)
	if _, err := os.Stat(dir); err != nil {
		// One untimed opening lets each engine finish what loading left for the next.
		for _, step := range []string{loadTrial.name, "open"} {
			if _, err := spawn(name+"/"+step, dir); err != nil {
				return nil, err
			}
		}
	}
	if err := warm(dir); err != nil {
		return nil, err
	}
	return spawn(name+"/"+t.name, dir)
}

func runTrial(engineName, trialName, dir string) (figures, error) {
	trials := append(slices.Clone(peerTrials), loadTrial)
	e := slices.Index(engineNames(), engineName)
	t := slices.IndexFunc(trials, func(t trial) bool { return t.name == trialName })
	if e < 0 || t < 0 {
		return nil, fmt.Errorf("there is no trial %s/%s", engineName, trialName)
	}
	s := &subject{dir: dir, opener: func() (engine, error) { return engines[e].open(dir, trials[t].synced) }}
	if err := s.open(); err != nil {
		return nil, err
	}
	f, err := trials[t].run(s)
	return f, errors.Join(err, s.Close())
}
