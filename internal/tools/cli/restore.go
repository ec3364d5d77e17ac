package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/backup"
)

func (a *app) restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore SOURCE DIR",
		Short: "Make a store from a backup's stream",
		Long: `Make a store in DIR, an empty or missing directory, and check every record.
SOURCE - reads the tar of 'foldlog backup -' from standard input.`,
		Example:           `  foldlog restore - /var/lib/shop < shop.tar.gz`,
		ValidArgsFunction: completeDirectory,
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] != standardStream {
				return usagef("SOURCE must be -, for standard input")
			}
			return a.restoreFromInput(cmd.Context(), args[1])
		},
	}
}

func (a *app) restoreFromInput(ctx context.Context, dir string) error {
	if a.inTerminal {
		return usagef("standard input is a terminal; give it the tar of 'foldlog backup -' from a file or a pipe")
	}
	bar := a.startProgress("restoring", unknownTotal)
	result, err := backup.ReadTar(ctx, vfs.System(), a.stdin, dir)
	bar.stop()
	if err != nil {
		return err
	}
	return a.reportCopy("Restored", dir, result)
}
