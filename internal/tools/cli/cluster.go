package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

// clusterTimeout outlasts the election of a new leader, and not a person's patience.
const clusterTimeout = 30 * time.Second

// clusterFlags make a command work on a Kafka cluster, with the store's directory as the replica.
type clusterFlags struct {
	brokers       []string
	takeOver      bool
	commandConfig string

	options kafka.Options // made of the flags before the command runs
}

func (f *clusterFlags) addTo(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringSliceVar(&f.brokers, "brokers", nil, "work on the Kafka cluster at `HOST:PORT`, with DIR as the replica")
	flags.BoolVar(&f.takeOver, "take-over", false, "with --brokers, allow writing, which fences the application's writer")
	flags.StringVar(&f.commandConfig, "command-config", "", "with --brokers, take TLS and SASL settings from this properties `FILE`")
	root.PersistentPreRunE = markFailures(func(cmd *cobra.Command, _ []string) error { return f.prepare(cmd) })
}

func (f *clusterFlags) used() bool { return len(f.brokers) > 0 }

// prepare refuses a wrong combination before the command reads its input or touches anything.
func (f *clusterFlags) prepare(cmd *cobra.Command) error {
	switch name := cmd.Name(); {
	case !f.used() && cmd.Flags().Changed("brokers"):
		return usagef("--brokers is empty; give HOST:PORT")
	case !f.used() && (f.takeOver || f.commandConfig != ""):
		return usagef("--take-over and --command-config are for a cluster; name it with --brokers HOST:PORT")
	case !f.used():
		return nil
	case name == "dump" || name == "verify" || name == "repair" || name == "archive" || name == "restore" || name == "serve" || name == "users":
		return usagef("%s works on files, not on a cluster; leave out --brokers to run it on the replica", name)
	case (name == "put" || name == "delete" || name == "import") && !f.takeOver:
		return usagef("writing on a cluster fences the application that writes to the partition; pass --take-over to do that")
	}
	f.options = kafka.Options{Brokers: f.brokers, Timeout: clusterTimeout}
	if f.commandConfig == "" {
		return nil
	}
	return applyCommandConfig(f.commandConfig, &f.options)
}

func (f *clusterFlags) open(ctx context.Context, dir string, local store.Options) (*store.Store, error) {
	opts := f.options
	opts.Store = local
	s, err := kafka.Open(ctx, dir, opts)
	if err == nil {
		// Opening a table takes no context, and may take long.
		context.AfterFunc(ctx, (*manager.Manager)(s).Options().Cluster.Close)
	}
	return s, err
}

// claimIfAllowed is for a command that writes records only at times, as trim does for cursors.
func (f *clusterFlags) claimIfAllowed(ctx context.Context, t *store.Table) error {
	if !f.takeOver {
		return nil
	}
	return kafka.Claim(ctx, t)
}

// heldTables is Tables, but on a cluster only those that the directory has a replica of: a command
// about every table must not fetch every topic.
func (f *clusterFlags) heldTables(s *store.Store) ([]store.TableInfo, error) {
	tables, err := s.Tables()
	if err != nil || !f.used() {
		return tables, err
	}
	entries, err := (*manager.Manager)(s).Entries()
	replicated := map[string]bool{}
	for _, e := range entries {
		replicated[e.Name] = true
	}
	var held []store.TableInfo
	for _, t := range tables {
		if replicated[t.Name] {
			held = append(held, t)
		}
	}
	return held, err
}
