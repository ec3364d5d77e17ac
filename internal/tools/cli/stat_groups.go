package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/kafka/group"
	"github.com/foldlog/foldlog/store"
)

// A groupStat is how far a consumer group has read one partition.
type groupStat struct {
	Group  string `json:"group"`
	Offset int64  `json:"offset"`
	Lag    int64  `json:"lag"`
}

// commits are those of a store's consumer groups, by partition.
type commits map[manifest.Key][]group.Commit

// readCommits comes before the tables are measured, so that no commit lies beyond the end that is found.
func readCommits(s *store.Store) (commits, error) {
	list, err := group.ReadCommits((*manager.Manager)(s))
	byKey := commits{}
	for _, c := range list {
		key := manifest.Key{Name: c.Topic, Partition: int(c.Partition)}
		byKey[key] = append(byKey[key], c)
	}
	return byKey, err
}

// addTo gives a partition's groups their lag, which leaves out the offsets that have expired unread.
func (cs commits) addTo(stat *partStat, key manifest.Key) {
	for _, c := range cs[key] {
		stat.Groups = append(stat.Groups, groupStat{c.Group, c.Offset, max(stat.EndOffset-max(c.Offset, stat.StartOffset), 0)})
	}
}

// printGroups is for people. In JSON, each partition's line has its groups.
func (a *app) printGroups(stats []partStat) error {
	var rows [][]string
	for _, s := range stats {
		for _, g := range s.Groups {
			rows = append(rows, []string{g.Group, s.title, strconv.FormatInt(g.Offset, 10), humanize.Comma(g.Lag)})
		}
	}
	if len(rows) == 0 || !a.forPeople() {
		return nil
	}
	slices.SortStableFunc(rows, func(a, b []string) int { return strings.Compare(a[0], b[0]) })
	fmt.Fprintln(a.out)
	out := newColumns(a.out, "GROUP", "TABLE", ">COMMITTED", ">LAG")
	for _, row := range rows {
		if err := out.add(row...); err != nil {
			return err
		}
	}
	return out.flush()
}
