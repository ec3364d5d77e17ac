package cli

import (
	"cmp"
	"context"
	"math"

	"github.com/spf13/cobra"
)

func (a *app) historyCommand() *cobra.Command {
	var decode decoding
	var last optionalInt
	cmd := &cobra.Command{
		Use:   "history TABLE KEY",
		Short: "List a key's records, oldest first",
		Long: `List the records of a key that the log still has, oldest first, deletes
included. Unless the table keeps history, compaction leaves only the last.
With --last, list only the newest few, still oldest first, as tail(1) does.`,
		Example: `  foldlog history accounts account/7 --decode msgpack
  foldlog history accounts account/7 --last 10`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withTopic(cmd.Context(), reading, args[0], func(t *topic) error {
				return a.printRecords(t, decode, func(p *printer) error { return history(cmd.Context(), t, args[1], last, p) })
			})
		},
	}
	cmd.Flags().Var(&last, "last", "only the newest N records of each partition")
	decode.addTo(cmd)
	a.addPartitionFlag(cmd)
	return cmd
}

func history(ctx context.Context, t *topic, key string, last optionalInt, out *printer) error {
	found := false
	for _, p := range t.parts {
		from, left := int64(0), int64(math.MaxInt64)
		if last.given {
			var err error
			from, err = startOfLast(ctx, p, key, max(last.value, 1))
			if err != nil {
				return err
			}
			left = last.value
		}
		for r, err := range p.History(key, from) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			found = true
			if left == 0 {
				break
			}
			left--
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

// startOfLast returns the offset at which a key's newest n records begin. Reading those twice spares holding them.
func startOfLast(ctx context.Context, p part, key string, n int64) (from int64, _ error) {
	for r, err := range p.HistoryBefore(key, math.MaxInt64) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		from, n = r.Offset, n-1
		if n == 0 {
			break
		}
	}
	return from, nil
}
