package standby

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

const (
	// IdentityFile is what archives know a store by. A backup leaves it behind, and is another store.
	IdentityFile = "foldlog.archive"
	identityLock = IdentityFile + ".lock"
	identityKind = "FLAI"
)

// Position names one shipment of one archive. The zero value comes before any.
type Position struct {
	Archive uint64 `msgpack:"archive"`
	Seq     int64  `msgpack:"seq"`
	ID      uint64 `msgpack:"id"`
	Time    int64  `msgpack:"time"` // in milliseconds
}

// Identity is the contents of IdentityFile.
type Identity struct {
	// Store is random.
	Store uint64 `msgpack:"store"`
	// Origin is the last shipment that the store was restored from, if it was.
	Origin Position `msgpack:"origin"`
}

// ReadIdentity is fs.ErrNotExist for a store that was never archived or restored.
func ReadIdentity(fsys vfs.FS, dir string) (id Identity, _ error) {
	const longest = 4 << 10
	path := filepath.Join(dir, IdentityFile)
	data, err := vfs.ReadFile(fsys, path, longest)
	if err != nil {
		return id, err
	}
	if err := envelope.Unmarshal(identityKind, data, &id); err != nil {
		return id, fmt.Errorf("%s: %w; remove it, and archive the store to a new URL", path, err)
	}
	return id, nil
}

func writeIdentity(fsys vfs.FS, dir string, id Identity) error {
	data, err := envelope.Marshal(identityKind, &id)
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(fsys, filepath.Join(dir, IdentityFile), data)
}

// Identify returns the identity of a store that is to be archived, and makes one if it has none. It
// refuses what is no embedded store, and a standby until that has been promoted.
func Identify(env vfs.Env, dir string) (Identity, error) {
	found, err := storedir.Inspect(env.FS, dir)
	switch {
	case err != nil:
		return Identity{}, err
	case found.Kind == storedir.Broker || found.Kind == storedir.Store && found.Manifest.Cluster != "":
		return Identity{}, fmt.Errorf("%w: the records in %s belong to a Kafka cluster, and only an embedded store has an archive; use a backup",
			errs.ErrInvalid, dir)
	case found.Err != nil:
		return Identity{}, found.Err
	}
	// An archiver that waits beside a standby must not take over just because the standby is restarted.
	if is, err := isStandby(env.FS, dir); is || err != nil {
		return Identity{}, errors.Join(err, fmt.Errorf("%w: %s is a standby until it is opened for writing; stop 'foldlog restore --follow', "+
			"and start the application", errs.ErrConflict, dir))
	}
	id, err := ReadIdentity(env.FS, dir)
	if !vfs.Missing(err) {
		return id, err
	}
	return makeIdentity(env, dir)
}

// makeIdentity has a lock of its own, since the store's belongs to the application.
func makeIdentity(env vfs.Env, dir string) (Identity, error) {
	env, err := storedir.KeepOwner(env, dir)
	if err != nil {
		return Identity{}, err
	}
	lock, err := env.FS.Lock(filepath.Join(dir, identityLock))
	if err != nil {
		return Identity{}, fmt.Errorf("the first archiver of a store has to write %s there: %w", IdentityFile, err)
	}
	defer lock.Close()
	id, err := ReadIdentity(env.FS, dir)
	if !vfs.Missing(err) {
		return id, err
	}
	id = Identity{Store: env.NewID()}
	return id, writeIdentity(env.FS, dir, id)
}
