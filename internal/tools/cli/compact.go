package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) compactCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compact [TABLE]",
		Short: "Free the space of overwritten and expired records now",
		Long: `Without waiting for the background, roll the log, apply retention, and
drop overwritten and erased values. Without TABLE, do so for every table.`,
		Example: `  foldlog compact orders`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			compact := func(t *topic) error { return a.compact(ctx, t) }
			if len(args) > 0 {
				return a.withTopic(ctx, maintaining, args[0], compact)
			}
			if _, err := a.tables(ctx); err != nil {
				return err
			}
			return a.withStore(ctx, maintaining, func(s *store.Store) error { return a.eachTopic(ctx, s, compact) })
		},
	}
	a.addPartitionFlag(cmd)
	return cmd
}

// eachTopic calls fn with every table. One table's trouble stops no other.
func (a *app) eachTopic(ctx context.Context, s *store.Store, fn func(*topic) error) error {
	if a.partition.given {
		return usagef("--partition needs a TABLE")
	}
	tables, err := a.cluster.heldTables(s)
	if err != nil {
		return err
	}
	failed := 0
	for _, info := range tables {
		t, err := a.openTopic(s, info.Name, nil)
		if err == nil {
			err = fn(t)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if errors.Is(err, errClosedPipe) || errors.Is(err, errOutput) {
			return err
		} else if err != nil {
			failed++
			a.notef("%s: %v", info.Name, err)
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %s failed; see the reasons above", failed, count(len(tables), "table"))
	}
	return nil
}

func (a *app) compact(ctx context.Context, t *topic) error {
	for _, p := range t.parts {
		bar := a.startProgress("compacting "+t.title(p), unknownTotal)
		before := p.Stats()
		err := p.Compact(ctx)
		bar.stop()
		if err != nil {
			return err
		}
		after := p.Stats()
		_ = a.report(struct { // Flush reports the error
			subject
			BytesBefore   int64 `json:"bytes_before"`
			BytesAfter    int64 `json:"bytes_after"`
			RecordsBefore int64 `json:"records_before"`
			RecordsAfter  int64 `json:"records_after"`
		}{t.subject(p), before.Bytes, after.Bytes, before.Records, after.Records},
			fmt.Sprintf("%s: %s in %s before, %s in %s after", t.title(p),
				count(before.Records, "record"), byteSize(before.Bytes), count(after.Records, "record"), byteSize(after.Bytes)))
		if err := a.out.Flush(); err != nil {
			return err
		}
	}
	return nil
}
