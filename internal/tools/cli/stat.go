package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) statCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stat [TABLE]",
		Short: "Show sizes, or draw one table's log",
		Long: `Show the size of each table, by directory, the lag of each consumer group,
and the lag and last error of each of the application's consumers.
With TABLE, draw its segments, and say what retention and the cleaner will do
next and where its cursors stand.`,
		Example: `  foldlog stat
  foldlog stat orders --json | jq '.segment_list[]'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return a.withTopic(cmd.Context(), reading, args[0], a.statTopic)
			}
			return a.withStore(cmd.Context(), reading, func(s *store.Store) error { return a.statStore(cmd.Context(), s) })
		},
	}
	a.addPartitionFlag(cmd)
	return cmd
}

func (a *app) statTopic(t *topic) error {
	cs, groupsErr := readCommits(t.store)
	for i, p := range t.parts {
		stat, err := measure(t, p, cs)
		if err != nil {
			return err
		}
		if !a.forPeople() {
			if err := a.printJSON(stat.detail()); err != nil {
				return err
			}
			continue
		}
		if i > 0 {
			fmt.Fprintln(a.out)
		}
		if err := a.drawLog(stat, time.Now()); err != nil {
			return err
		}
		if err := cmp.Or(a.printGroups([]partStat{stat}), a.printConsumers([]partStat{stat})); err != nil {
			return err
		}
	}
	return groupsErr
}

// statStore prints the tables that it can read, even if there are some that it cannot.
func (a *app) statStore(ctx context.Context, s *store.Store) error {
	var stats []partStat
	cs, groupsErr := readCommits(s)
	failure := a.eachTopic(ctx, s, func(t *topic) error {
		for _, p := range t.parts {
			stat, err := measure(t, p, cs)
			if err != nil {
				return err
			}
			stats = append(stats, stat)
		}
		return nil
	})
	if a.forPeople() && len(stats) == 0 && failure == nil {
		fmt.Fprintf(a.out, "%s has no tables.\n", escape(a.dir))
	}
	slices.SortStableFunc(stats, func(a, b partStat) int { return strings.Compare(a.Dir, b.Dir) })
	all := stats
	for len(stats) > 0 {
		n := slices.IndexFunc(stats, func(s partStat) bool { return s.Dir != stats[0].Dir })
		if n < 0 {
			n = len(stats)
		}
		if err := a.printDirectory(stats[:n]); err != nil {
			return cmp.Or(failure, err)
		}
		stats = stats[n:]
		if len(stats) > 0 && a.forPeople() {
			fmt.Fprintln(a.out)
		}
	}
	return cmp.Or(failure, groupsErr, a.printGroups(all), a.printConsumers(all))
}

func (a *app) printDirectory(stats []partStat) error {
	if !a.forPeople() {
		for _, s := range stats {
			if err := a.printJSON(s); err != nil {
				return err
			}
		}
		return nil
	}
	var total int64
	for _, s := range stats {
		total += s.Bytes
	}
	fmt.Fprintf(a.out, "%s: %s\n", escape(stats[0].Dir), byteSize(total))
	out := newColumns(a.out, "TABLE", ">SIZE", ">SEGMENTS", ">KEYS", ">START", ">END", "POLICY")
	for _, s := range stats {
		err := out.add(s.title, byteSize(s.Bytes), humanize.Comma(int64(s.Segments)), humanize.Comma(s.Keys),
			strconv.FormatInt(s.StartOffset, 10), strconv.FormatInt(s.EndOffset, 10), s.Policy)
		if err != nil {
			return err
		}
	}
	return out.flush()
}
