package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) deleteCommand() *cobra.Command {
	var expect expectation
	var erase, prefix bool
	cmd := &cobra.Command{
		Use:   "delete TABLE KEY",
		Short: "Delete a key and print the tombstone's offset",
		Long: `Write a tombstone for a key and print its offset. Deleting an absent key is no
error. With --erase the key's history goes too: no read shows it any more, and
the next 'foldlog compact' takes it off the disk.

With --prefix, delete every key that starts with KEY, and say how many.`,
		Example: `  foldlog delete orders order/7 --expect 12
  foldlog delete customers customer/42 --erase
  foldlog delete sessions tenant/9/ --prefix`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case prefix && (erase || expect.given):
				return usagef("--erase and --expect are for one key; leave them out with --prefix")
			case prefix && args[1] == "":
				return usagef("the prefix is empty, which would delete every key; give one, or use 'foldlog drop'")
			case prefix:
				return a.withTopic(cmd.Context(), writing, args[0], func(t *topic) error { return a.deletePrefix(cmd.Context(), t, args[1]) })
			}
			var b store.Batch
			if erase {
				b.Erase(args[1])
			} else {
				b.Delete(args[1])
			}
			return a.withTopic(cmd.Context(), writing, args[0], func(t *topic) error {
				return a.writeKey(cmd.Context(), t, args[1], &b, expect)
			})
		},
	}
	expect.addTo(cmd)
	cmd.Flags().BoolVar(&erase, "erase", false, "take the key's history too")
	cmd.Flags().BoolVar(&prefix, "prefix", false, "delete every key that starts with KEY")
	a.addPartitionFlag(cmd)
	return cmd
}

func (a *app) deletePrefix(ctx context.Context, t *topic, prefix string) error {
	var deleted int64
	for _, p := range t.parts {
		n, err := p.DeletePrefix(ctx, prefix)
		deleted += n
		if err != nil && deleted > 0 {
			return fmt.Errorf("stopped after deleting %s, and is safe to run again: %w", count(deleted, "key"), err)
		} else if err != nil {
			return err
		}
	}
	return a.report(struct {
		Table   string `json:"table"`
		Deleted int64  `json:"deleted"`
	}{t.name, deleted}, fmt.Sprintf("Deleted %s from %s.", count(deleted, "key"), t.name))
}
