package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/store"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup DEST",
		Short: "Copy all tables as of one instant, while writes go on",
		Long: `Write a consistent copy of every table to DEST, an empty or missing directory.
A URL and - are refused. Writers need not stop. Restoring is just using DEST as
the store. Of a Kafka broker's directory it makes a writable store of the
committed records.`,
		Example: `  foldlog -d /var/lib/shop backup /mnt/backups/shop-2026-03-01`,
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := backup.CheckDestination(args[0]); err != nil {
				return err
			}
			return a.withStore(cmd.Context(), reading, func(s *store.Store) error {
				advance, stop := a.lateProgress("backing up")
				result, err := backup.Run(cmd.Context(), (*manager.Manager)(s), args[0], advance)
				if stop(); err != nil {
					return err
				}
				return a.report(struct {
					Dir        string `json:"dir"`
					Partitions int    `json:"partitions"`
					Records    int64  `json:"records"`
					Bytes      int64  `json:"bytes"`
				}{args[0], result.Partitions, result.Records, result.Bytes},
					fmt.Sprintf("Copied %s (%s) to %s.", count(result.Records, "record"), byteSize(result.Bytes), args[0]))
			})
		},
	}
}

// lateProgress is startProgress for work that learns its total only once it has begun.
func (c *console) lateProgress(label string) (advance func(done, total int64), stop func()) {
	var bar *progress
	advance = func(done, total int64) {
		if bar == nil {
			bar = c.startProgress(label, total)
		}
		bar.set(done)
	}
	return advance, func() {
		if bar != nil {
			bar.stop()
		}
	}
}
