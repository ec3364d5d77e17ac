// Package recipes has the code of docs/recipes.md, so that it is compiled and tested.
package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/foldlog/foldlog/store"
)

const sessionLife = 30 * time.Minute

func logIn(ctx context.Context, sessions *store.Table, token, user string) error {
	_, err := sessions.PutFor(ctx, token, []byte(user), sessionLife)
	return err
}

// touch returns the session's user, and extends its life. One that has ended is ErrNotFound.
func touch(ctx context.Context, sessions *store.Table, token string) (string, error) {
	for {
		session, err := sessions.Get(token)
		if err != nil {
			return "", err
		}
		var b store.Batch
		b.Expect(token, session.Offset) // A plain PutFor could undo a logout.
		b.Add(store.Record{Key: token, Value: session.Value, Expires: time.Now().Add(sessionLife)})
		_, err = sessions.Write(ctx, &b)
		if !errors.Is(err, store.ErrConflict) {
			return string(session.Value), err
		}
	}
}

// lease takes a lease if held is store.Absent, and renews it if held is what the last call
// returned. It is ErrConflict if another owner has the lease, or this one has lost it.
func lease(ctx context.Context, leases *store.Table, name, owner string, held int64, ttl time.Duration) (int64, error) {
	var b store.Batch
	b.Expect(name, held)
	b.Add(store.Record{Key: name, Value: []byte(owner), Expires: time.Now().Add(ttl)})
	return leases.Write(ctx, &b)
}
