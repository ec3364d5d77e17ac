package main

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

// A cluster is the configuration of every connector, as the table had it just before offset End.
type cluster struct {
	Connectors map[string]Connector
	End        int64
}

// watch gives the cluster as it is now, and again after each change, until ctx ends. It never gives
// half of a change.
func watch(ctx context.Context, table *store.Table) iter.Seq2[cluster, error] {
	return func(yield func(cluster, error) bool) {
		for {
			err := mirror(ctx, table, func(c cluster) bool { return yield(c, nil) })
			if errors.Is(err, store.ErrGap) {
				continue // it fell too far behind, and starts over
			}
			if err != nil {
				yield(cluster{}, err)
			}
			return
		}
	}
}

func mirror(ctx context.Context, table *store.Table, publish func(cluster) bool) error {
	records := make(map[string]Properties)
	caughtUp := false
	for ev, err := range typed.New[Properties](table, typed.JSON).Subscribe(ctx, "", store.Current()) {
		if err != nil {
			return err
		}
		switch ev.Kind {
		case store.KindPut:
			records[ev.Key] = ev.Value
		case store.KindDelete:
			delete(records, ev.Key)
		case store.KindCaughtUp:
			caughtUp = true
		default:
			continue
		}
		// Before KindCaughtUp, and while More is set, records is no state that the table ever had.
		if caughtUp && !ev.More && !publish(cluster{Connectors: assemble(records), End: ev.Next.Offset()}) {
			break
		}
	}
	return nil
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
