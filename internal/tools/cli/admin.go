package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/admin"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/tarfile/tarread"
	"github.com/foldlog/foldlog/store"
)

// adminRemedy says how to get a socket that answers.
const adminRemedy = "add 'go admin.Serve(ctx, db)' to the application (package store/admin), or --admin to 'foldlog serve'"

// openThroughAdmin opens a store that is locked, with its changes going to the process that has it.
func (a *app) openThroughAdmin(ctx context.Context, opts store.Options, locked error) (*store.Store, error) {
	client, err := admin.Dial(ctx, a.dir)
	if errors.Is(err, admin.ErrNoSocket) {
		holder, _, _ := strings.Cut(locked.Error(), "; close it there")
		return nil, rephrased{fmt.Sprintf("%s, and %v; stop it, or %s", holder, err, adminRemedy), locked}
	} else if err != nil {
		return nil, err
	}
	m, err := manager.OpenForwarding(a.dir, manager.StoreOptions(opts), client)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return (*store.Store)(m), nil
}

// A rephrased error has the kind of its cause, and a text of its own.
type rephrased struct {
	text  string
	cause error
}

func (r rephrased) Error() string { return r.text }
func (r rephrased) Unwrap() error { return r.cause }

// dialAdmin is for a command that can also read the files. It returns nil where that is the only way.
func (a *app) dialAdmin(ctx context.Context) *admin.Client {
	if a.cluster.used() || vfs.CheckLocal(a.dir) != nil {
		return nil
	}
	client, _ := admin.Dial(ctx, a.dir) // Reading the files needs no one's answer, and may need no right to the socket.
	return client
}

// backupThroughAdmin unpacks the application's stream, so that every file is this process's.
func backupThroughAdmin(ctx context.Context, client *admin.Client, dir string, progress backup.Progress) (backup.Result, error) {
	if err := backup.CheckVacant(vfs.System(), dir); err != nil {
		return backup.Result{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	r, w := io.Pipe()
	var downloading sync.WaitGroup
	defer downloading.Wait()
	defer cancel()
	defer r.Close()
	downloading.Go(func() {
		_, err := client.Backup(ctx, w, progress)
		w.CloseWithError(err)
	})
	return backup.ReadTar(ctx, vfs.System(), r, dir, tarread.New)
}

// startAdmin serves the store's admin socket until stop is called.
func startAdmin(ctx context.Context, s *store.Store) (stop func(), _ error) {
	server, err := admin.Listen(ctx, (*manager.Manager)(s))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx) })
	return func() {
		cancel()
		serving.Wait()
	}, nil
}
