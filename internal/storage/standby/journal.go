package standby

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/frame"
	"github.com/foldlog/foldlog/internal/storage/shipment"
)

const (
	// JournalFile holds the shipment that a standby is applying: a frame with its journalHead, and its stream.
	JournalFile = "foldlog.shipment"

	journalKind             = "FLSJ"
	journalFrame frame.Kind = 'J'
)

type journalHead struct {
	Position Position `msgpack:"position"`
	Whole    bool     `msgpack:"whole"`
}

// Watch returns a function that reports whether the store in dir has been as of one shipment ever since.
// That is always so, unless it is a standby. A copy of several tables asks it, since a standby's tables
// also stand still in the middle of a shipment.
func Watch(fsys vfs.FS, dir string) (steady func() (bool, error), _ error) {
	if is, err := isStandby(fsys, dir); !is {
		return func() (bool, error) { return true, nil }, err
	}
	// The identity changes at the end of each shipment, while the journal is still there.
	look := func() (_ Identity, applying bool, _ error) {
		if _, err := fsys.Stat(filepath.Join(dir, JournalFile)); !vfs.Missing(err) {
			return Identity{}, true, err
		}
		id, err := ReadIdentity(fsys, dir)
		return id, false, err
	}
	before, err := ReadIdentity(fsys, dir)
	if err != nil {
		return nil, err
	}
	_, wasApplying, err := look()
	return func() (bool, error) {
		after, applying, err := look()
		return !wasApplying && !applying && after == before, err
	}, err
}

// writeJournal commits a shipment: from the rename on, the store will have it.
func (r *Receiver) writeJournal(head journalHead, stream io.Reader) error {
	fsys, temp := r.env.FS, r.path(JournalFile+vfs.TempSuffix)
	data, err := envelope.Marshal(journalKind, &head)
	if err != nil {
		return err
	}
	f, err := fsys.Create(temp)
	if err != nil {
		return err
	}
	w := io.NewOffsetWriter(f, 0)
	err = frame.Write(w, journalFrame, data)
	if err == nil {
		_, err = io.Copy(w, stream)
	}
	if err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, vfs.Discard(fsys, temp))
	}
	if err := fsys.Rename(temp, r.path(JournalFile)); err != nil {
		return err
	}
	return fsys.SyncDir(r.dir)
}

// replayJournal applies the journal, if there is one, and removes it. It may be repeated after a crash
// at any point, since every step of applying skips what the store has already.
func (r *Receiver) replayJournal() error {
	fsys, path := r.env.FS, r.path(JournalFile)
	f, err := fsys.Open(path)
	if vfs.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	// A killed receiver may have left the name unsynced, and no table may change before it is durable.
	err = fsys.SyncDir(r.dir)
	var at Position
	if err == nil {
		at, err = r.applyJournal(bufio.NewReader(io.NewSectionReader(f, 0, math.MaxInt64)))
	}
	if err := cmp.Or(err, f.Close()); errors.Is(err, errs.ErrCorrupt) {
		return fmt.Errorf("applying %s: %w; restore into an empty directory", path, err)
	} else if err != nil {
		return err
	}
	next := Identity{Store: r.identity.Store, Origin: at}
	if err := writeIdentity(fsys, r.dir, next); err != nil {
		return err
	}
	r.identity = next
	// Detach syncs this removal, before the store takes any write that a replay would be at odds with.
	return fsys.Remove(path)
}

func (r *Receiver) applyJournal(in io.Reader) (Position, error) {
	const longestHead = 4 << 10
	var head journalHead
	_, data, err := frame.NewReader(in).Next(longestHead)
	if err == nil {
		err = envelope.Unmarshal(journalKind, data, &head)
	}
	if err != nil {
		return Position{}, err
	}
	return head.Position, r.tables.apply(shipment.NewReader(in), head.Whole)
}
