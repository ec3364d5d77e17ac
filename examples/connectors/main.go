// Command connectors is a config store in the style of Kafka Connect's: a connector and its tasks
// change in one batch, and workers mirror them. It works in a temporary directory, which it removes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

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
	// The lag keeps the cleaner out of batches that a worker may not have read yet.
	table, err := db.Table("configs", &store.Config{MinCompactionLag: time.Hour})
	if err != nil {
		return err
	}
	c := newConfigs(table)
	worker, stop := iter.Pull2(watch(ctx, table))
	defer stop()

	for _, step := range []struct {
		title  string
		change func() (int64, error)
	}{
		{"add shop", func() (int64, error) { return c.put(ctx, "shop", forTables("orders", "items", "stock")) }},
		{"add crm", func() (int64, error) { return c.put(ctx, "crm", forTables("leads")) }},
		{"shrink shop", func() (int64, error) { return c.put(ctx, "shop", forTables("orders")) }},
		{"remove crm", func() (int64, error) { return c.remove(ctx, "crm") }},
	} {
		if _, err := step.change(); err != nil {
			return err
		}
		seen, err, _ := worker()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%-12s the worker runs %s\n", step.title+":", describe(seen))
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

func describe(c cluster) string {
	var tasks []string
	for _, name := range slices.Sorted(maps.Keys(c.Connectors)) {
		for _, task := range c.Connectors[name].Tasks {
			tasks = append(tasks, name+"."+task["table"])
		}
	}
	return strings.Join(tasks, " ")
}
