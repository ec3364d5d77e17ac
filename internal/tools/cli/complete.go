package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

const maxKeysCompleted = 200

func completeFlag(cmd *cobra.Command, flag string, choices ...string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// completeArguments completes each argument by its name in the command's usage line. A store that
// cannot be read offers nothing.
func (a *app) completeArguments(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	names := strings.Fields(cmd.Use)[1:]
	if len(names) == 0 || len(args) >= len(names) && !strings.Contains(cmd.Use, "...") {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if a.cluster.used() {
		return nil, cobra.ShellCompDirectiveDefault // A key press must not wait for a cluster, or fetch a topic.
	}
	var choices []string
	directive := cobra.ShellCompDirectiveNoFileComp
	switch strings.Trim(names[min(len(args), len(names)-1)], "[].") {
	case "FILE", "DEST":
		return nil, cobra.ShellCompDirectiveDefault
	case "TABLE":
		tables, _ := a.tables(cmd.Context())
		for _, t := range tables {
			choices = append(choices, t.Name)
		}
	case "KEY", "PREFIX":
		_ = a.withTopic(cmd.Context(), reading, args[0], func(t *topic) error {
			return scan(t, &moment{}, store.ScanOptions{Prefix: typed, KeysOnly: true}, maxKeysCompleted, func(_ part, r store.Record) error {
				if escape(r.Key) == r.Key {
					choices = append(choices, r.Key)
				}
				return nil
			})
		})
	case "NAME=VALUE":
		for _, name := range slices.Sorted(maps.Keys(store.Config{}.Properties())) {
			choices = append(choices, name+"=")
		}
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return slices.DeleteFunc(choices, func(c string) bool { return !strings.HasPrefix(c, typed) }), directive
}
