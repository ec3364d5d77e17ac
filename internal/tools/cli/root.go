// Package cli is the foldlog command. Its commands, flags, output lines and exit statuses are a
// contract, which docs/cli.md describes.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// An app is one run of the command: its console, and the flags that several commands share.
type app struct {
	*console
	dir       string
	partition optionalInt
	cluster   clusterFlags
}

// Main runs the command line of this process and returns its exit status.
func Main() int {
	// A write to a closed pipe then returns an error, and the store is still closed in order.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	return run(ctx, processConsole(ctx), os.Args[1:])
}

func run(ctx context.Context, c *console, args []string) int {
	a := &app{console: c}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	return a.exitStatus(ctx, cmd, cmp.Or(err, a.out.Flush()))
}

const (
	recordsGroup = "records"
	tablesGroup  = "tables"
)

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "foldlog",
		Short: "Read, write and maintain a foldlog store",
		Long: `Read, write and maintain a foldlog store: tables of keyed records, kept as logs
in Kafka's format. Commands that only read work beside a running application,
and on a Kafka broker's directory.

Exit status: 0 done, 1 failed or damage found, 2 wrong usage,
3 no such key or table, 4 conflict.`,
		Example: `  foldlog put orders order/7 '{"state":"paid"}'
  foldlog get orders order/7
  foldlog -d /var/lib/shop tail -f orders`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.out)
	root.SetErr(a.stderr)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", fmt.Sprint(".FlagUsagesWrapped ", a.width)))
	flags := root.PersistentFlags()
	flags.StringVarP(&a.dir, "dir", "d", cmp.Or(os.Getenv("FOLDLOG_DIR"), "foldlog-data"), "`DIR` of the store; also $FOLDLOG_DIR")
	flags.BoolVar(&a.json, "json", false, "print JSON, one object a line, even on a terminal")
	a.cluster.addTo(root)
	_ = root.MarkPersistentFlagDirname("dir") // fails only for a flag that does not exist

	a.addGroup(root, recordsGroup, "Records:",
		a.putCommand(), a.getCommand(), a.deleteCommand(), a.scanCommand(), a.historyCommand(), a.tailCommand(),
		a.importCommand(), a.exportCommand(),
	)
	a.addGroup(root, tablesGroup, "Tables and the store:",
		a.statCommand(), a.configCommand(), a.compactCommand(), a.trimCommand(), a.dropCommand(),
		a.backupCommand(), a.archiveCommand(), a.restoreCommand(), a.verifyCommand(), a.repairCommand(), a.dumpCommand(),
		a.serveCommand(), a.usersCommand(),
	)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(foldlog completion bash)"
	}
	return root
}

// addGroup derives the checking and completion of arguments from each command's usage line, unless
// the command has its own.
func (a *app) addGroup(root *cobra.Command, id, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: id, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = id
		cmd.RunE = markFailures(cmd.RunE)
		if cmd.Args == nil {
			cmd.Args = arguments
		}
		if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = a.completeArguments
		}
		root.AddCommand(cmd)
	}
}

// version is that of the module, which the Go toolchain stamps into the binary.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
