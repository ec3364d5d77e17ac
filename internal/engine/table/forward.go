package table

import (
	"context"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// Owner is a table in the process that writes it. Its methods are those of Table.
type Owner interface {
	Write(context.Context, *commit.Write) error
	Configure(settings.Settings) error
	TrimBefore(ctx context.Context, offset int64) error
	Compact(context.Context) error
}

// Forward has a follower send its changes to the writing process, and so no longer refuse them. Reads
// still go to the files, and see each change once it has returned. Call it before any other use.
func (t *Table) Forward(to Owner) { t.role = forwarder{t.role, to} }

// forwarder is a follower that asks the writer for every change.
type forwarder struct {
	role
	to Owner
}

func (f forwarder) writable() error                                  { return nil }
func (f forwarder) write(ctx context.Context, w *commit.Write) error { return f.to.Write(ctx, w) }
func (f forwarder) configure(s settings.Settings) error              { return f.to.Configure(s) }
func (f forwarder) compact(ctx context.Context) error                { return f.to.Compact(ctx) }

func (f forwarder) trimBefore(ctx context.Context, offset int64) error {
	return f.to.TrimBefore(ctx, offset)
}
