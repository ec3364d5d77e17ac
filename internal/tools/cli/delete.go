package cli

import (
	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) deleteCommand() *cobra.Command {
	var expect expectation
	var erase bool
	cmd := &cobra.Command{
		Use:   "delete TABLE KEY",
		Short: "Delete a key and print the tombstone's offset",
		Long: `Write a tombstone for a key and print its offset. Deleting an absent key is no
error. With --erase the key's history goes too: no read shows it any more, and
the next 'foldlog compact' takes it off the disk.`,
		Example: `  foldlog delete orders order/7 --expect 12
  foldlog delete customers customer/42 --erase`,
		RunE: func(cmd *cobra.Command, args []string) error {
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
	a.addPartitionFlag(cmd)
	return cmd
}
