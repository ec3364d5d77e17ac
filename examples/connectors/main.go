// Command connectors is a config store in the style of Kafka Connect's: a connector and its tasks
// change in one batch, and workers mirror them. It works in a temporary directory, which it removes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/store"
)

func main() {
	dir, err := os.MkdirTemp("", "foldlog-connectors-")
	if err == nil {
		err = errors.Join(run(context.Background(), os.Stdout, dir), os.RemoveAll(dir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "connectors:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, dir string) error {
	db, err := store.Open(dir, nil)
	if err != nil {
		return err
	}
	defer db.Close()
	table, err := db.EnsureTable("configs", nil)
	if err != nil {
		return err
	}
	c := newConfigs(table)
	var running map[string]Connector
	worker := newWorker(table, func(connectors map[string]Connector) { running = connectors })
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _ = worker.Run(ctx) }() // Wait reports whatever stops it.

	for _, step := range []struct {
		title  string
		change func() (int64, error)
	}{
		{"add shop", func() (int64, error) { return c.put(ctx, "shop", forTables("orders", "items", "stock")) }},
		{"add crm", func() (int64, error) { return c.put(ctx, "crm", forTables("leads")) }},
		{"shrink shop", func() (int64, error) { return c.put(ctx, "shop", forTables("orders")) }},
		{"remove crm", func() (int64, error) { return c.remove(ctx, "crm") }},
	} {
		offset, err := step.change()
		if err == nil {
			err = worker.Wait(ctx, offset)
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%-12s the worker runs %s\n", step.title+":", describe(running))
	}
	return nil
}

// forTables configures a connector with one task for each database table.
func forTables(tables ...string) Connector {
	connector := Connector{Config: Properties{"tables": strings.Join(tables, ",")}}
	for _, table := range tables {
		connector.Tasks = append(connector.Tasks, Properties{"table": table})
	}
	return connector
}

func describe(connectors map[string]Connector) string {
	var tasks []string
	for _, name := range slices.Sorted(maps.Keys(connectors)) {
		for _, task := range connectors[name].Tasks {
			tasks = append(tasks, name+"."+task["table"])
		}
	}
	return strings.Join(tasks, " ")
}
