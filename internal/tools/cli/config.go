package cli

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/tools/input"
	"github.com/foldlog/foldlog/store"
)

func (a *app) configCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "config TABLE [NAME=VALUE...]",
		Short: "Show or change a table's settings",
		Long: `Show a table's settings by their Kafka names, or change some and keep the rest.
Values may be Kafka's (604800000, -1) or have units (7d, 1GiB). Setting any
creates a missing table. Arguments override --file.`,
		Example: `  foldlog config orders
  foldlog config events cleanup.policy=delete retention.ms=30d
  foldlog config orders --file orders.properties`,
		RunE: func(cmd *cobra.Command, args []string) error {
			changes, err := gatherChanges(file, args[1:])
			switch {
			case err != nil:
				return err
			case len(changes) == 0:
				return a.withTopic(cmd.Context(), reading, args[0], a.printConfig)
			}
			return a.configure(cmd.Context(), args[0], changes)
		},
	}
	cmd.Flags().StringVar(&file, "file", "", "take settings from this properties `FILE`")
	a.addPartitionFlag(cmd)
	return cmd
}

// changes are new values of settings, by their names in lower case.
type changes map[string]string

func (c changes) add(name, value string) error {
	c[strings.ToLower(strings.TrimSpace(name))] = value
	return new(store.Config).Set(name, value)
}

func gatherChanges(file string, args []string) (changes, error) {
	all := changes{}
	if file != "" {
		properties, err := input.ReadProperties(file)
		if err != nil {
			return nil, err
		}
		if len(properties) == 0 {
			return nil, fmt.Errorf("%s has no settings; write one name=value on each line", file)
		}
		for _, p := range properties {
			if err := all.add(p.Name, p.Value); err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
		}
	}
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok {
			return nil, usagef("%.60q has no value; write NAME=VALUE to set it, or give only the table to see all", arg)
		}
		if err := all.add(name, value); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (c changes) applyTo(cfg store.Config) (store.Config, error) {
	s := settings.Settings(cfg)
	if err := s.SetAll(c); err != nil {
		return cfg, err
	}
	return store.Config(s), s.Validate()
}

func (a *app) configure(ctx context.Context, table string, c changes) error {
	// These are the settings if the table is new. If it is not, they need not be valid by themselves.
	fresh, err := c.applyTo(store.Config{})
	if err != nil && a.requireTable(ctx, table) != nil {
		return err
	}
	return a.withNewTopic(ctx, maintaining, table, fresh, func(t *topic) error {
		for _, p := range t.parts {
			cfg, err := c.applyTo(p.Config())
			if err == nil {
				err = p.Configure(cfg)
			}
			if err != nil {
				return err
			}
		}
		a.noteIgnoredRetention(c, t.parts[0].Config())
		return a.printConfig(t)
	})
}

func (a *app) noteIgnoredRetention(c changes, got store.Config) {
	var asked store.Config
	for _, name := range []string{"retention.ms", "retention.bytes"} {
		if value, ok := c[name]; ok {
			_ = asked.Set(name, value) // checked when it was gathered
		}
	}
	if asked != (store.Config{}) && got.RetentionTime == 0 && got.RetentionBytes == 0 {
		a.notef("as in Kafka, cleanup.policy=compact turns retention off; use compact,delete to have both")
	}
}

func (a *app) printConfig(t *topic) error {
	values := t.parts[0].Config().Properties()
	for _, p := range t.parts[1:] {
		if !maps.Equal(values, p.Config().Properties()) {
			return usagef("the partitions of %q have different settings; choose one with --partition", t.name)
		}
	}
	if !a.forPeople() {
		return a.printJSON(values)
	}
	defaults := store.Config{}.Properties()
	out := newColumns(a.out, "SETTING", "VALUE", "MEANING", "")
	for _, name := range slices.Sorted(maps.Keys(values)) {
		origin := ""
		if values[name] != defaults[name] {
			origin = "changed"
		}
		if err := out.add(name, values[name], meaning(name, values), origin); err != nil {
			return err
		}
	}
	return out.flush()
}

// meaning puts one of Kafka's numbers in people's units.
func meaning(name string, values map[string]string) string {
	n, err := strconv.ParseInt(values[name], 10, 64)
	switch {
	case err != nil:
		return ""
	case n == math.MaxInt64 && strings.HasPrefix(name, "flush."):
		if values["flush.messages"] == values["flush.ms"] { // to a reader who knows Kafka, these say never
			return "every write is synced"
		}
		return "not set"
	case n < 0 || n == math.MaxInt64:
		return "no limit"
	case strings.HasSuffix(name, ".ms"):
		return age(time.Duration(n) * time.Millisecond)
	case strings.HasSuffix(name, ".bytes"):
		return byteSize(n)
	}
	return ""
}
