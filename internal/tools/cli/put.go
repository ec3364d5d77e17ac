package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) putCommand() *cobra.Command {
	var expect expectation
	var headers []string
	var ttl interval
	cmd := &cobra.Command{
		Use:   "put TABLE KEY [VALUE]",
		Short: "Write a value and print its offset",
		Long: `Write a value and print its offset. Without VALUE, the value is all of standard
input. A missing table is created.`,
		Example: `  foldlog put orders order/7 '{"state":"new"}' --expect absent
  foldlog put sessions session/42 alice --ttl 30m
  foldlog put images logo --header type=png < logo.png`,
		RunE: func(cmd *cobra.Command, args []string) error {
			r := store.Record{Key: args[1]}
			for _, header := range headers {
				key, value, ok := strings.Cut(header, "=")
				if !ok {
					return usagef("--header %.60q has no value; write it as KEY=VALUE", header)
				}
				r.Headers = append(r.Headers, store.Header{Key: key, Value: append([]byte{}, value...)})
			}
			return a.put(cmd.Context(), args[0], r, args[2:], time.Duration(ttl), expect)
		},
	}
	expect.addTo(cmd)
	cmd.Flags().StringArrayVar(&headers, "header", nil, "add the header `KEY=VALUE`; may be repeated")
	cmd.Flags().Var(&ttl, "ttl", "delete the key after `INTERVAL`, such as 30s or 7d")
	a.addPartitionFlag(cmd)
	return cmd
}

func (a *app) put(ctx context.Context, table string, r store.Record, value []string, ttl time.Duration, expect expectation) (err error) {
	if err := checkKey(r.Key); err != nil {
		return usagef("%w; choose another", err)
	}
	if len(value) > 0 {
		r.Value = []byte(value[0])
	} else {
		r.Value, err = a.readValue(ctx, table)
	}
	if err != nil {
		return err
	}
	write := func(t *topic) error {
		if ttl > 0 {
			r.Expires = time.Now().Add(ttl) // Reading the value and opening the table may have taken any time.
		}
		var b store.Batch
		b.Add(r)
		return a.writeKey(ctx, t, r.Key, &b, expect)
	}
	if expect.given && expect.value != store.Absent {
		return a.withTopic(ctx, writing, table, write)
	}
	return a.withNewTopic(ctx, writing, table, store.Config{}, write)
}

// readValue reads standard input before the store is locked, as that may take any time.
func (a *app) readValue(ctx context.Context, table string) ([]byte, error) {
	cfg, err := a.storedConfig(ctx, table)
	if err != nil {
		return nil, err
	}
	if a.inTerminal {
		a.notef("reading the value from the terminal; end it with Ctrl-D")
	}
	limits := newLimits(cfg)
	value, err := io.ReadAll(io.LimitReader(a.stdin, limits.batchBytes+1))
	if err == nil && int64(len(value)) > limits.batchBytes {
		return nil, fmt.Errorf("%w: the value is larger than the table's %s (%s); raise that with 'foldlog config'",
			store.ErrTooLarge, limits.setting, byteSize(limits.batchBytes))
	}
	return value, err
}

// writeKey writes a batch that changes one key, and prints the offset. That is a bare number even
// in a pipe, so that a script can hand it to --expect.
func (a *app) writeKey(ctx context.Context, t *topic, key string, b *store.Batch, expect expectation) error {
	if expect.given {
		b.Expect(key, expect.value)
	}
	p := t.parts[t.place(key)]
	if err := t.refuseElsewhere(key, p); err != nil {
		return err
	}
	offset, err := p.Write(ctx, b)
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(struct {
			subject
			Offset int64 `json:"offset"`
		}{t.subject(p), offset})
	}
	_, err = fmt.Fprintln(a.out, offset)
	return err
}
