package cli

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/foldlog/foldlog/internal/engine/cursor"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
)

// A consumerStat is a fold.Consumer, as its cursor describes it.
type consumerStat struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Offset int64  `json:"offset"`
	Lag    int64  `json:"lag"`
	Error  string `json:"error,omitempty"`
}

func readConsumers(s *store.Store, t *store.Table) (stats []consumerStat, _ error) {
	cursors, err := cursor.Consumers((*manager.Manager)(s), (*table.Table)(t))
	for _, c := range cursors {
		stats = append(stats, consumerStat{c.Name, c.Note.Source, c.At.Offset(), c.Note.Lag, c.Note.Error})
	}
	return stats, err
}

// printConsumers is for people. In JSON, each partition's line has the consumers whose cursors it holds.
func (a *app) printConsumers(stats []partStat) error {
	var all []consumerStat
	for _, s := range stats {
		all = append(all, s.Consumers...)
	}
	if len(all) == 0 || !a.forPeople() {
		return nil
	}
	fmt.Fprintln(a.out)
	out := newColumns(a.out, "CONSUMER", "SOURCE", ">OFFSET", ">LAG", "LAST ERROR")
	for _, c := range all {
		if err := out.add(c.Name, c.Source, strconv.FormatInt(c.Offset, 10), humanize.Comma(c.Lag), cmp.Or(c.Error, "none")); err != nil {
			return err
		}
	}
	return out.flush()
}
