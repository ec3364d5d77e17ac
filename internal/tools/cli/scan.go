package cli

import (
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) scanCommand() *cobra.Command {
	var at moment
	var decode decoding
	opts := store.ScanOptions{Borrow: true}
	limit := optionalInt{value: math.MaxInt64}
	cmd := &cobra.Command{
		Use:   "scan TABLE [PREFIX]",
		Short: "List live records in key order",
		Example: `  foldlog scan orders order/ --limit 20
  foldlog scan orders order/ --reverse --keys
  foldlog scan rates --at 1999-01-01 | jq .value`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if opts.KeysOnly && bool(decode) {
				return usagef("--keys prints no values to --decode; leave one out")
			}
			ctx := cmd.Context()
			opts.Prefix = optional(args, 1)
			return a.withTopic(ctx, reading, args[0], func(t *topic) error {
				return a.printWith(t, &printer{console: a.console, decode: decode, keysOnly: opts.KeysOnly}, func(p *printer) error {
					return scan(t, &at, opts, limit.value, func(from part, r store.Record) error {
						if err := ctx.Err(); err != nil {
							return err
						}
						return p.print(from, r)
					})
				})
			})
		},
	}
	at.addAtFlag(cmd)
	cmd.Flags().Var(&limit, "limit", "stop after this many records")
	cmd.Flags().BoolVar(&opts.Reverse, "reverse", false, "list the last key first")
	cmd.Flags().BoolVar(&opts.KeysOnly, "keys", false, "list only keys and offsets, which reads no value")
	decode.addTo(cmd)
	a.addPartitionFlag(cmd)
	return cmd
}

// optional returns the argument at index i, or "" if there are fewer.
func optional(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

// A scanner holds the next record of one partition.
type scanner struct {
	from   part
	next   func() (store.Record, error, bool)
	record store.Record
}

// scan merges the partitions' live records into key order, and calls fn with up to limit of them. A partition
// moves on only after fn has had its record, so that may be borrowed.
func scan(t *topic, at *moment, opts store.ScanOptions, limit int64, fn func(part, store.Record) error) error {
	var queue []*scanner // by key, then by partition
	compare := compareScanners
	if opts.Reverse {
		compare = func(a, b *scanner) int { return compareScanners(b, a) }
	}
	advance := func(s *scanner) error {
		r, err, ok := s.next()
		if ok && err == nil {
			s.record = r
			i, _ := slices.BinarySearchFunc(queue, s, compare)
			queue = slices.Insert(queue, i, s)
		}
		return err
	}
	for _, p := range t.parts {
		view, err := at.view(t, p)
		if err != nil {
			return err
		}
		defer view.Close()
		next, stop := iter.Pull2(view.ScanWith(opts))
		defer stop()
		if err := advance(&scanner{from: p, next: next}); err != nil {
			return err
		}
	}
	for ; len(queue) > 0 && limit > 0; limit-- {
		first := queue[0]
		queue = slices.Delete(queue, 0, 1)
		if err := fn(first.from, first.record); err != nil || limit == 1 {
			return err
		}
		if err := advance(first); err != nil {
			return err
		}
	}
	return nil
}

func compareScanners(a, b *scanner) int {
	if order := strings.Compare(a.record.Key, b.record.Key); order != 0 {
		return order
	}
	return a.from.number - b.from.number
}
