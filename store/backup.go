package store

import (
	"context"
	"io"

	"github.com/foldlog/foldlog/internal/engine/backup"
)

// Backup copies all tables as of one instant into the empty or missing dir while writes go on. The
// copy is a store, with the tables of every disk in it: to restore, open it. It is synced when Backup
// returns, and an unfinished copy refuses to open. Damage in the source is ErrCorrupt, and is never
// copied. Positions from after the instant are ErrGap in the copy; earlier ones hold.
//
// A ReadOnly store cannot pause the process that writes, so it waits for a moment in which at most
// one table changes. If a minute brings none, that is ErrConflict. Of a Kafka broker's directory it
// makes a writable store of the committed records, each partition as of a moment of its own, whose
// tables keep history and expire nothing.
func (s *Store) Backup(ctx context.Context, dir string) error {
	_, err := backup.Run(ctx, s.manager(), dir, nil)
	return err
}

// BackupTo is Backup into a tar stream, and needs no scratch space. Plain "tar -x" in an empty
// directory makes a store of it, as does "foldlog restore", which also checks it. A stream that is cut
// short never opens as a store.
//
// Segments that compaction or retention retires meanwhile keep their room until w has taken their
// table. ctx is heeded between writes to w.
func (s *Store) BackupTo(ctx context.Context, w io.Writer) error {
	_, err := backup.WriteTar(ctx, s.manager(), w, nil)
	return err
}
