package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/store"
)

// standardStream stands for standard input or output where a path belongs.
const standardStream = "-"

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup DEST",
		Short: "Copy all tables as of one instant, while writes go on",
		Long: `Write a consistent copy of every table to DEST, an empty or missing directory,
or with - as a tar to standard output. Writers need not stop. The directory is
a store, and 'foldlog restore -' or 'tar -x' makes one of the tar. Of a Kafka
broker's directory it makes a writable store of the committed records.`,
		Example: `  foldlog -d /var/lib/shop backup /mnt/backups/shop-2026-03-01
  foldlog -d /var/lib/shop backup - | gzip > shop.tar.gz`,
		ValidArgsFunction: completeDirectory,
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == standardStream {
				return a.backupToOutput(cmd.Context())
			}
			return a.backupToDir(cmd.Context(), args[0])
		},
	}
}

func completeDirectory(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveFilterDirs
}

func (a *app) backupToDir(ctx context.Context, dir string) error {
	if err := backup.CheckDestination(dir); err != nil {
		return err
	}
	advance, stop := a.lateProgress("backing up")
	result, err := a.copyStore(ctx, dir, advance)
	stop()
	if err != nil {
		return err
	}
	return a.reportCopy("Copied", dir, result)
}

// copyStore asks the application if it can, since only that can pause its tables for the instant.
func (a *app) copyStore(ctx context.Context, dir string, progress backup.Progress) (result backup.Result, err error) {
	client := a.dialAdmin(ctx)
	if client != nil {
		defer client.Close()
		return backupThroughAdmin(ctx, client, dir, progress)
	}
	err = a.withStore(ctx, reading, func(s *store.Store) error {
		result, err = backup.Run(ctx, (*manager.Manager)(s), dir, progress)
		return err
	})
	return result, err
}

// streamStore is copyStore for standard output.
func (a *app) streamStore(ctx context.Context, progress backup.Progress) error {
	client := a.dialAdmin(ctx)
	if client != nil {
		defer client.Close()
		_, err := client.Backup(ctx, a.out, progress)
		return err
	}
	return a.withStore(ctx, reading, func(s *store.Store) error {
		_, err := backup.WriteTar(ctx, (*manager.Manager)(s), a.out, progress)
		return err
	})
}

func (a *app) backupToOutput(ctx context.Context) error {
	if a.outTerminal {
		return usagef("a tar is not for a terminal; send standard output to a file or a pipe")
	}
	advance, stop := a.lateProgress("backing up")
	defer stop()
	err := a.streamStore(ctx, advance)
	if err == nil {
		err = a.out.Flush()
	}
	if errors.Is(err, errClosedPipe) { // For other commands, that is a reader who has seen enough.
		return errors.New("standard output was closed before the backup was whole")
	}
	return err
}

// A copyLine is the JSON of a command that has made a store.
type copyLine struct {
	Dir        string `json:"dir"`
	Partitions int    `json:"partitions"`
	Records    int64  `json:"records"`
	Bytes      int64  `json:"bytes"`
}

func (a *app) reportCopy(verb, dir string, r backup.Result) error {
	return a.report(copyLine{dir, r.Partitions, r.Records, r.Bytes},
		fmt.Sprintf("%s %s (%s) to %s.", verb, count(r.Records, "record"), byteSize(r.Bytes), dir))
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
