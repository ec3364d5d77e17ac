package main

import (
	"strings"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/typed"
)

// newWorker returns a mirror that, while it runs, calls reconfigure with every connector: at the start,
// and after each change. It never gives half of a change.
func newWorker(table *store.Table, reconfigure func(map[string]Connector)) *fold.Mirror[Properties] {
	m := &fold.Mirror[Properties]{Source: table, Codec: typed.JSON}
	m.OnChange = func([]fold.Change[Properties]) {
		records, _ := m.Snapshot() // It fails only before the first load.
		reconfigure(assemble(records))
	}
	return m
}

func assemble(records map[string]Properties) map[string]Connector {
	connectors := make(map[string]Connector)
	for key, config := range records {
		name, isConfig := strings.CutSuffix(key, "/config")
		if !isConfig {
			continue
		}
		connector := Connector{Config: config}
		for n := 0; ; n++ {
			task, found := records[taskKey(name, n)]
			if !found {
				break
			}
			connector.Tasks = append(connector.Tasks, task)
		}
		connectors[name] = connector
	}
	return connectors
}
