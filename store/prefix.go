package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/foldlog/foldlog/internal/engine/commit"
)

// DeletePrefix deletes every key that was under prefix at one instant and has not been written since, and returns
// how many. An empty prefix is ErrInvalid. Each key gets an ordinary tombstone, and cursors stay.
//
// It is atomic if the tombstones fit one batch. Otherwise it takes several, and may fail between two: it then
// returns the count so far, and is safe to repeat.
func (t *Table) DeletePrefix(ctx context.Context, prefix string) (deleted int64, err error) {
	if prefix == "" {
		return 0, fmt.Errorf("%w: the prefix is empty, which would delete every key; give one, or drop the table", ErrInvalid)
	}
	engine := t.engine()
	if err := cmp.Or(ctx.Err(), engine.Writable(), engine.CatchUp(ctx)); err != nil {
		return 0, err
	}
	s, err := t.states().Pin()
	if err != nil {
		return 0, err
	}
	defer s.Release()
	var doomed commit.Deletions
	begin := func() { doomed.Reset(s, engine.Env().Clock.Now().UnixMilli(), nil) }
	flush := func() error {
		n, err := doomed.Commit(func(w *commit.Write) error { return engine.Write(ctx, w) })
		deleted += n
		begin()
		return err
	}
	begin()
	var writeErr error
	err = t.scan(s, s.Now(), ScanOptions{Prefix: prefix, KeysOnly: true}, func(r Record, _ error) bool {
		for writeErr == nil && !doomed.Add([]byte(r.Key)) {
			writeErr = flush()
		}
		return writeErr == nil
	})
	if err = cmp.Or(writeErr, err); err == nil {
		err = flush()
	}
	return deleted, err
}
