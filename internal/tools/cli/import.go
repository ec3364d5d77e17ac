package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/tools/input"
	"github.com/foldlog/foldlog/store"
)

type importOptions struct {
	input.Options
	keepHistory bool
}

func (a *app) importCommand() *cobra.Command {
	var opts importOptions
	cmd := &cobra.Command{
		Use:   "import TABLE FILE",
		Short: "Load CSV, TSV, JSON or exported record lines",
		Long: `Load CSV, TSV, JSON Lines, or a JSON array or object, gzipped or not; FILE "-"
is standard input. Each row becomes one record, whose value is the row as JSON.
Without --key, the rows must be record lines, as 'foldlog export' prints them.

The whole file is checked first: a bad row is reported with its line, and
nothing is written. A missing table is created.`,
		Example: `  foldlog import rates rates.csv --key Country --time Date --keep-history
  go test -json ./... | foldlog import tests - --key Package,Test`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := opts.validate(cmd.Flags().Changed("key")); err != nil {
				return err
			}
			return a.importFile(cmd.Context(), args[0], args[1], opts)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&opts.Keys, "key", nil, "the `FIELD`s that make the key, dotted if nested; joined with /")
	flags.StringVar(&opts.Time, "time", "", "the `FIELD` that holds the record's time (default now)")
	flags.StringVar(&opts.TimeFormat, "time-format", "", "`FORMAT` of --time: day-first, month-first, seconds, %d.%m.%Y, ...")
	completeFlag(cmd, "time-format", input.TimeFormats()...)
	flags.StringVar(&opts.Encoding, "encoding", "", "`NAME` of the file's encoding: windows-1252, shift_jis, ... (default detected)")
	flags.BoolVar(&opts.LiteralQuotes, "literal-quotes", false, "read quotes in CSV or TSV as plain text")
	flags.BoolVar(&opts.SkipBad, "skip-bad", false, "load the good rows, and count the others")
	flags.BoolVar(&opts.keepHistory, "keep-history", false, "make the table an event stream, never compacted")
	a.addPartitionFlag(cmd)
	return cmd
}

func (o *importOptions) validate(keyGiven bool) error {
	blank := func(name string) bool { return strings.TrimSpace(name) == "" }
	switch {
	case keyGiven && (len(o.Keys) == 0 || slices.ContainsFunc(o.Keys, blank)):
		return usagef("--key has an empty name; write it as FIELD or FIELD,FIELD")
	case o.Time != "" && !keyGiven:
		return usagef("--time needs --key; record lines bring their own times")
	case o.TimeFormat != "" && o.Time == "":
		return usagef("--time-format needs --time, to name the field")
	}
	if err := o.Validate(); err != nil {
		return usageError{err}
	}
	return nil
}

func (a *app) importFile(ctx context.Context, table, path string, opts importOptions) error {
	cfg, err := a.storedConfig(ctx, table)
	if err != nil {
		return err
	}
	source, err := input.Open(ctx, path, a.stdin)
	if err != nil {
		return err
	}
	defer source.Close()

	limits := newLimits(cfg)
	limits.onCluster = a.cluster.used()
	bar := a.startProgress("checking", source.Size())
	opts.Accept, opts.MaxRowBytes = limits.check, maxRowBytes(limits, len(opts.Keys) > 0)
	opts.Progress = bar.set
	plan, err := input.Check(ctx, source, opts.Options)
	bar.stop()
	if err != nil {
		return explainInput(err)
	}
	for _, note := range plan.Notes {
		a.notef("%s", note)
	}
	if plan.Rows == 0 && plan.Skipped > 0 {
		return fmt.Errorf("every row is bad (%s), so nothing was written; see the reasons above", count(plan.Skipped, "row"))
	} else if plan.Rows == 0 {
		a.notef("the input has no rows")
	}

	defer collectSooner()()
	return a.withNewTopic(ctx, writing, table, store.Config{KeepHistory: opts.keepHistory}, func(t *topic) error {
		if opts.keepHistory {
			if err := keepHistory(t); err != nil {
				return err
			}
		}
		bar := a.startProgress("importing", plan.Rows)
		err := load(ctx, t, plan, limits, bar)
		bar.stop()
		if err != nil {
			return err
		}
		return a.reportImport(t, plan)
	})
}

// maxRowBytes leaves room for a row's layout or, in a record line, for every byte being escaped.
func maxRowBytes(l *limits, keyed bool) int {
	const least = 32 << 20
	factor := int64(8)
	if keyed {
		factor = 2
	}
	return int(min(max(factor*l.batchBytes, least), math.MaxInt32-2))
}

func explainInput(err error) error {
	if _, bad := errors.AsType[*input.RowError](err); bad {
		return fmt.Errorf("%w; nothing was written: correct that, or pass --skip-bad to load the other rows", err)
	}
	if errors.Is(err, input.ErrNeedsKey) {
		return usageError{err}
	}
	return err
}

// keepHistory makes an empty table an event stream. One in use is left as its application set it up.
func keepHistory(t *topic) error {
	for _, p := range t.parts {
		cfg := p.Config()
		if cfg.KeepHistory {
			continue
		}
		if p.Stats().EndOffset > 0 {
			return usagef("table %q is compacted and has been written to; leave out --keep-history, "+
				"or first run 'foldlog config %s cleanup.policy=delete'", t.name, t.name)
		}
		cfg.KeepHistory = true
		if err := p.Configure(cfg); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) reportImport(t *topic, plan *input.Plan) error {
	sentence := fmt.Sprintf("Imported %s into %s.", count(plan.Rows, "record"), t.name)
	if plan.Skipped > 0 {
		sentence += fmt.Sprintf(" Skipped %s.", count(plan.Skipped, "bad row"))
	}
	return a.report(struct {
		Table   string `json:"table"`
		Records int64  `json:"records"`
		Skipped int64  `json:"skipped"`
	}{t.name, plan.Rows, plan.Skipped}, sentence)
}
