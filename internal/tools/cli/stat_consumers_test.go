package cli

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func TestStatShowsAConsumersLagAndLastError(t *testing.T) {
	dir := t.TempDir()
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	defer s.Close()
	outbox, err := s.Table("outbox", nil)
	require.NoError(t, err)
	cursors, err := s.Table("cursors", nil)
	require.NoError(t, err)
	_, err = outbox.Put(t.Context(), "mail/1", nil)
	require.NoError(t, err)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	calls := 0
	consumer := fold.Consumer{Name: "mailer", Source: outbox, Cursors: cursors, Handle: func(context.Context, []store.Event) error {
		calls++
		if calls == 2 {
			stop()
		}
		return errors.New("no route")
	}}
	require.ErrorIs(t, consumer.Run(ctx), context.Canceled)
	_, err = outbox.Put(t.Context(), "mail/2", nil) // The lag goes on rising with no consumer running.
	require.NoError(t, err)

	stat := func(terminal bool, args ...string) string {
		var out strings.Builder
		c := newConsole(nil, &out, io.Discard)
		c.outTerminal = terminal
		require.Equal(t, exitDone, run(t.Context(), c, append([]string{"-d", dir, "stat"}, args...)))
		return out.String()
	}
	const rows = `
CONSUMER  SOURCE    OFFSET  LAG  LAST ERROR
mailer    outbox-0       0    2  handling key "mail/1" at offset 0: no route
`
	require.Contains(t, stat(true), rows)
	require.Contains(t, stat(true, "cursors"), rows)
	require.Contains(t, stat(false, "--json"), `"consumers":[{"name":"mailer","source":"outbox-0","offset":0,"lag":2,"error":"handling`)
}
