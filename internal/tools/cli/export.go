package cli

import (
	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export TABLE",
		Short: "Print the whole log as record lines",
		Long: `Print the whole log as record lines, one JSON object each. 'foldlog import'
without --key reads them back byte for byte, with deletes, times, headers and
deadlines.`,
		Example: `  foldlog export orders | gzip > orders.jsonl.gz
  foldlog export orders | foldlog -d copy import orders -`,
		RunE: func(cmd *cobra.Command, args []string) error {
			a.json = true
			return a.withTopic(cmd.Context(), reading, args[0], func(t *topic) error {
				bar, reached := a.exportProgress(t)
				defer bar.stop()
				return a.printRecords(t, false, func(p *printer) error {
					return newFeed(t, store.SubscribeOptions{From: store.Oldest()}, p).toEnd(cmd.Context(), reached)
				})
			})
		},
	}
	a.addPartitionFlag(cmd)
	return cmd
}

// exportProgress counts offsets through one partition after another. Where the records themselves
// go to the terminal, a bar would only garble them.
func (a *app) exportProgress(t *topic) (*progress, func(part, int64)) {
	var total int64
	shift := map[int]int64{}
	for _, p := range t.parts {
		stats := p.Stats()
		shift[p.number] = total - stats.StartOffset
		total += stats.EndOffset - stats.StartOffset
	}
	if a.outTerminal {
		total = 0
	}
	bar := a.startProgress("exporting", total)
	return bar, func(p part, offset int64) { bar.set(shift[p.number] + offset) }
}
