package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/tools/recordline"
	"github.com/foldlog/foldlog/store"
)

func (a *app) getCommand() *cobra.Command {
	var at moment
	var decode decoding
	cmd := &cobra.Command{
		Use:   "get TABLE KEY",
		Short: "Print a key's value",
		Long: `Print a key's value: its exact bytes to a file or a pipe, and with control
characters escaped to a terminal. With --json, print the whole record.`,
		Example: `  foldlog get images logo > logo.png
  foldlog get rates Japan --at 1985-09-22 --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withTopic(cmd.Context(), reading, args[0], func(t *topic) error {
				from, r, err := find(t, &at, args[1])
				switch {
				case err != nil:
					return err
				case a.json:
					return a.printRecords(t, decode, func(p *printer) error { return p.print(from, r) })
				}
				return a.printValue(r.Value, decode)
			})
		},
	}
	at.addAtFlag(cmd)
	decode.addTo(cmd)
	a.addPartitionFlag(cmd)
	return cmd
}

// find looks in every partition, since a producer may place keys as it likes.
func find(t *topic, at *moment, key string) (from part, found store.Record, err error) {
	for _, p := range t.parts {
		view, err := at.view(t, p)
		if err != nil {
			return from, found, err
		}
		r, err := view.Get(key)
		_ = view.Close() // only releases what it had pinned
		switch {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return from, found, err
		case from.Table != nil:
			return from, found, fmt.Errorf("the key %.200q is in partitions %d and %d of %q; choose one with --partition",
				key, from.number, p.number, t.name)
		default:
			from, found = p, r
		}
	}
	if from.Table == nil && (at.offset.given || !at.time.IsZero()) {
		return from, found, fmt.Errorf("%w: table %q had no key %.200q at that point; 'foldlog history' lists a key's records",
			store.ErrNotFound, t.name, key)
	}
	if from.Table == nil {
		return from, found, t.errNoKey(key)
	}
	return from, found, nil
}

func (a *app) printValue(value []byte, decode decoding) error {
	if decode {
		shown, err := recordline.MsgPackToJSON(value)
		if err != nil {
			return fmt.Errorf("%w; leave out --decode", err)
		}
		return a.printLine(shown)
	}
	if a.outTerminal {
		value = []byte(strings.TrimSuffix(escapeExcept(string(value), "\n\t"), "\n") + "\n")
	}
	_, err := a.out.Write(value)
	return err
}
