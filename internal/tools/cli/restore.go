package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/archive"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/format/tarfile/tarread"
	"github.com/foldlog/foldlog/internal/tools/input"
)

type restoreOptions struct {
	at     timeFlag
	follow bool
	every  interval
}

func (a *app) restoreCommand() *cobra.Command {
	var opts restoreOptions
	cmd := &cobra.Command{
		Use:   "restore SOURCE DIR",
		Short: "Make a store from an archive, or from a backup's stream",
		Long: `Make a store in DIR, an empty or missing directory, and check every record.
SOURCE is the URL of 'foldlog archive', or - to read the tar of
'foldlog backup -' from standard input.

With --follow, DIR is a standby: it keeps level with the archive until Ctrl-C,
and can be read meanwhile. Opening it for writing afterwards makes it a store of
its own. Until then, --follow goes on where it stopped.`,
		Example: `  foldlog restore s3://backups/shop /var/lib/shop --at 2026-03-01T09:30:00Z
  foldlog restore s3://backups/shop /var/lib/shop --follow
  foldlog restore - /var/lib/shop < shop.tar.gz`,
		ValidArgsFunction: completeDirectory,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch stream := args[0] == standardStream; {
			case stream && opts != (restoreOptions{}):
				return usagef("a backup has one instant; --at, --follow and --every are for an archive")
			case stream:
				return a.restoreFromInput(cmd.Context(), args[1])
			case opts.every != 0 && !opts.follow:
				return usagef("--every needs --follow")
			}
			return a.restoreFromArchive(cmd.Context(), args[0], args[1], opts)
		},
	}
	flags := cmd.Flags()
	flags.Var(&opts.at, "at", "take the last shipment at or before this time (default the newest)")
	flags.BoolVarP(&opts.follow, "follow", "f", false, "keep DIR level with the archive until Ctrl-C")
	flags.Var(&opts.every, "every", "with --follow, the time between looks at the archive (default 1s)")
	cmd.MarkFlagsMutuallyExclusive("at", "follow")
	return cmd
}

// A timeFlag is a flag that holds a time.
type timeFlag time.Time

func (f *timeFlag) Set(text string) error {
	t, err := input.ParseTime(text)
	if err != nil || t.IsZero() {
		return errors.New("it must be a time such as 2026-03-01 or 2026-03-01T09:30:00Z")
	}
	*f = timeFlag(t)
	return nil
}

func (f *timeFlag) String() string { return "" }
func (f *timeFlag) Type() string   { return "TIME" }

func (a *app) restoreFromInput(ctx context.Context, dir string) error {
	if a.inTerminal {
		return usagef("standard input is a terminal; give it the tar of 'foldlog backup -' from a file or a pipe")
	}
	bar := a.startProgress("restoring", unknownTotal)
	result, err := backup.ReadTar(ctx, vfs.System(), a.stdin, dir, tarread.New)
	bar.stop()
	if err != nil {
		return err
	}
	return a.reportCopy("Restored", dir, result)
}

func (a *app) restoreFromArchive(ctx context.Context, url, dir string, opts restoreOptions) error {
	if info, err := os.Stat(url); err == nil && !info.IsDir() {
		return usagef("%s is a file, and an archive is a directory; if it is a backup's tar, run 'foldlog restore - DIR < FILE'", url)
	}
	from, err := openArchive(url)
	if err != nil {
		return err
	}
	var restored archive.Restored
	if opts.follow {
		a.notef("following %s in %s", from.URL(), dir)
		restored, err = from.Follow(ctx, dir, archive.Options{Every: time.Duration(opts.every), Logger: a.serviceLogger()})
	} else {
		bar := a.startProgress("restoring", unknownTotal)
		restored, err = from.Restore(ctx, dir, time.Time(opts.at))
		bar.stop()
	}
	if err != nil {
		return err
	}
	at := restored.Time.Format(archive.TimeLayout)
	return a.report(struct {
		copyLine
		Shipment int64  `json:"shipment"`
		Time     string `json:"time"`
	}{copyLine{dir, restored.Partitions, restored.Records, restored.Bytes}, restored.Seq, at},
		fmt.Sprintf("Restored %s (%s) to %s, as of shipment %d of %s.", count(restored.Records, "record"), byteSize(restored.Bytes), dir, restored.Seq, at))
}
