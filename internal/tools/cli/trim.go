package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) trimCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "trim TABLE OFFSET",
		Short: "Remove every record before an offset",
		Long: `Remove every record before OFFSET, for good. A key whose last record goes is
gone from the table.`,
		Example: `  foldlog trim events 120000 --yes`,
		RunE: func(cmd *cobra.Command, args []string) error {
			var offset optionalInt
			if err := offset.Set(args[1]); err != nil {
				return usagef("%.60q is no offset: %w", args[1], err)
			}
			return a.trim(cmd.Context(), args[0], offset.value, yes)
		},
	}
	addYesFlag(cmd, &yes)
	a.addPartitionFlag(cmd)
	return cmd
}

// trim asks before it takes the lock, which would keep the application out while the user thinks.
func (a *app) trim(ctx context.Context, table string, offset int64, yes bool) error {
	var action string
	err := a.withTopic(ctx, reading, table, func(t *topic) error {
		action = fmt.Sprintf("remove every record of %s before offset %d", t.title(t.parts[0]), offset)
		return t.requireOne("trim")
	})
	if err != nil {
		return err
	}
	if err := a.confirm(yes, action); err != nil {
		return err
	}
	return a.withTopic(ctx, maintaining, table, func(t *topic) error {
		p := t.parts[0]
		if err := a.cluster.claimIfAllowed(ctx, p.Table); err != nil {
			return err
		}
		if err := p.TrimBefore(ctx, offset); err != nil {
			return err
		}
		stats := p.Stats()
		return a.report(struct {
			subject
			StartOffset int64 `json:"start_offset"`
			Keys        int64 `json:"keys"`
		}{t.subject(p), stats.StartOffset, stats.Keys},
			fmt.Sprintf("%s now starts at offset %d, and has %s.", t.title(p), stats.StartOffset, count(stats.Keys, "key")))
	})
}
