// Package admin lets the foldlog command change a store while an application has it open.
//
//	go admin.Serve(ctx, db)
//
// With that line, "foldlog put", "delete", "import", "config", "compact", "trim" and "drop" work beside
// the application, and "backup" and "archive" get all tables as of one instant however busy they are.
package admin

import (
	"context"

	"github.com/foldlog/foldlog/internal/engine/admin"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/store"
)

// Serve answers the command until ctx ends or s is closed, and then returns nil.
//
// It listens on the Unix socket foldlog.sock in the store's directory, and never on the network. Only
// the store's owner and root can use that socket; on Windows, whoever may write in the directory can.
// The command does all file I/O, so the application opens no path that a client names.
//
// A ReadOnly store is ErrReadOnly, a cluster's replica is ErrInvalid, and a second call for one store is
// ErrLocked. The store's logger hears of the error too, since a go statement drops it.
func Serve(ctx context.Context, s *store.Store) error {
	m := (*manager.Manager)(s)
	server, err := admin.Listen(ctx, m)
	if err != nil {
		m.Options().Logger.Error("the admin socket is not served", "error", err)
		return err
	}
	server.Serve(ctx)
	return nil
}
