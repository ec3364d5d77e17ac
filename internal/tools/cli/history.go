package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"
)

func (a *app) historyCommand() *cobra.Command {
	var decode decoding
	cmd := &cobra.Command{
		Use:   "history TABLE KEY",
		Short: "List a key's records, oldest first",
		Long: `List the records of a key that the log still has, oldest first, deletes
included. Unless the table keeps history, compaction leaves only the last.`,
		Example: `  foldlog history accounts account/7 --decode msgpack`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withTopic(cmd.Context(), reading, args[0], func(t *topic) error {
				return a.printRecords(t, decode, func(p *printer) error { return history(cmd.Context(), t, args[1], p) })
			})
		},
	}
	decode.addTo(cmd)
	a.addPartitionFlag(cmd)
	return cmd
}

func history(ctx context.Context, t *topic, key string, out *printer) error {
	found := false
	for _, p := range t.parts {
		for r, err := range p.History(key, 0) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			found = true
			if err := out.print(p, r); err != nil {
				return err
			}
		}
	}
	if !found {
		return t.errNoKey(key)
	}
	return nil
}
