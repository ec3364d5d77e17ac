package recipes

import (
	"context"
	"errors"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// applyProfile keeps a read model of each customer's latest event.
func applyProfile(tx *fold.Tx, ev store.Event) error {
	switch key := "profile/" + ev.Key; {
	case ev.Erased:
		tx.Erase(key)
	case ev.Kind == store.KindDelete:
		tx.Delete(key)
	default:
		tx.Put(key, ev.Value)
	}
	return nil
}

func eraseCustomer[S any](ctx context.Context, customers *fold.Aggregate[S], profiles *fold.Projection, key string) error {
	var b store.Batch
	b.Erase(key)
	if _, err := customers.Events.Write(ctx, &b); err != nil {
		return err
	}
	_, err := customers.Snapshots.Write(ctx, &b)
	return errors.Join(err, profiles.CatchUp(ctx),
		customers.Events.Compact(ctx), customers.Snapshots.Compact(ctx), profiles.Target.Compact(ctx))
}
