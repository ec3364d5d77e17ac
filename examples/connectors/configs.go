package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

// Properties is the configuration of a connector or of a task.
type Properties map[string]string

// Connector is a connector's configuration with that of its tasks. It is stored under the keys
// <name>/config and <name>/task/<n>, which only ever change together.
type Connector struct {
	Config Properties
	Tasks  []Properties
}

// configs is the writing side.
type configs struct {
	table *store.Table
	typed *typed.Table[Properties]
}

func newConfigs(table *store.Table) *configs {
	return &configs{table: table, typed: typed.New[Properties](table, typed.JSON)}
}

func configKey(name string) string      { return name + "/config" }
func taskKey(name string, n int) string { return fmt.Sprintf("%s/task/%d", name, n) }

// put replaces a connector and all its tasks.
func (c *configs) put(ctx context.Context, name string, connector Connector) (int64, error) {
	records := map[string]Properties{configKey(name): connector.Config}
	for n, task := range connector.Tasks {
		records[taskKey(name, n)] = task
	}
	return c.replace(ctx, name, records)
}

// remove deletes a connector and all its tasks.
func (c *configs) remove(ctx context.Context, name string) (int64, error) {
	return c.replace(ctx, name, nil)
}

// replace makes records the only keys under name, in one batch.
func (c *configs) replace(ctx context.Context, name string, records map[string]Properties) (int64, error) {
	if name == "" || strings.Contains(name, "/") {
		return 0, fmt.Errorf("%w: connector name %q; choose one without a slash", store.ErrInvalid, name)
	}
	for {
		var batch store.Batch
		// Every change writes the config key, so expecting it guards the tasks too.
		version := store.Absent
		for r, err := range c.table.ScanWith(store.ScanOptions{Prefix: name + "/", KeysOnly: true}) {
			if err != nil {
				return 0, err
			}
			if r.Key == configKey(name) {
				version = r.Offset
			}
			if _, stays := records[r.Key]; !stays {
				batch.Delete(r.Key)
			}
		}
		batch.Expect(configKey(name), version)
		for key, properties := range records {
			if err := c.typed.Stage(&batch, key, properties); err != nil {
				return 0, err
			}
		}
		if offset, err := c.table.Write(ctx, &batch); !errors.Is(err, store.ErrConflict) {
			return offset, err
		}
	}
}
