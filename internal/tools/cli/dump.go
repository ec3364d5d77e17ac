package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/tools/dump"
)

func (a *app) dumpCommand() *cobra.Command {
	d := &dump.Dumper{FS: vfs.System().FS, Out: a.out}
	cmd := &cobra.Command{
		Use:   "dump FILE...",
		Short: "Print segment files as Kafka's DumpLogSegments does",
		Long: `Print .log, .index and .timeindex files, a table's or a Kafka broker's, in the
lines of Kafka's DumpLogSegments. This shows what is in the files: aborted
records and cursors too. It exits with status 1 if a file is damaged.`,
		Example: `  foldlog dump foldlog-data/orders-0/*.index
  foldlog dump --print-data-log foldlog-data/orders-0/*.log`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("FILE is missing")
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions([]string{"log", "index", "timeindex"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if a.json {
				return usagef("dump prints only Kafka's own lines; for JSON use 'foldlog export'")
			}
			for _, path := range paths {
				if err := dump.Check(path); err != nil {
					return err
				}
			}
			if a.outTerminal {
				d.Escape = escape
			}
			return a.dumpFiles(cmd, d, paths)
		},
	}
	cmd.Flags().BoolVar(&d.Records, "print-data-log", false, "print each record under its batch")
	return cmd
}

// dumpFiles goes on after a file that is damaged or missing, and fails at the end.
func (a *app) dumpFiles(cmd *cobra.Command, d *dump.Dumper, paths []string) error {
	var bad []string
	for _, path := range paths {
		err := d.File(cmd.Context(), path)
		if len(paths) == 1 || cmd.Context().Err() != nil || errors.Is(err, errClosedPipe) || errors.Is(err, errOutput) {
			return err
		}
		if err != nil {
			a.notef("%v", err)
			bad = append(bad, path)
		}
	}
	if len(bad) > 0 {
		return fmt.Errorf("%d of %s are damaged or unreadable: %.200s", len(bad), count(len(paths), "file"), strings.Join(bad, ", "))
	}
	return nil
}
