package logqueue

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
)

// gate holds up the first write until it is opened.
type gate struct {
	io.Writer
	once            sync.Once
	reached, opened chan struct{}
}

func (g *gate) Write(p []byte) (int, error) {
	g.once.Do(func() { close(g.reached) })
	<-g.opened
	return g.Writer.Write(p)
}

func TestLinesKeepTheirOrderAndThoseThatFindNoRoomAreCounted(t *testing.T) {
	var text bytes.Buffer
	g := &gate{Writer: &text, reached: make(chan struct{}), opened: make(chan struct{})}
	var q Queue
	l := q.Wrap(hclog.New(&hclog.LoggerOptions{Output: g, DisableTime: true})).With("table", "t")
	l.Error("first")
	<-g.reached
	for i := range maxLines + 7 {
		l.Info("line", "n", i)
	}
	close(g.opened)
	for q.done.Load() < q.Count() {
		q.AwaitSince(0)
	}
	lines := strings.Split(strings.TrimSpace(text.String()), "\n")
	require.Len(t, lines, maxLines+2)
	require.Equal(t, "[ERROR] first: table=t", lines[0])
	for i := range maxLines {
		require.Equal(t, fmt.Sprint("[INFO]  line: table=t n=", i), lines[i+1])
	}
	require.Contains(t, lines[maxLines+1], "lines=7")
}
