package recipes

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

var errOverdrawn = errors.New("the account holds too little")

// withdraw takes effect once for each request id, however often it is called within a week.
func withdraw(ctx context.Context, accounts *fold.Aggregate[int], account, request string, cents int) error {
	receipt := "request/" + request
	_, _, err := accounts.ExecuteWith(ctx, account, func(balance int, b *store.Batch) ([]store.Record, error) {
		_, err := accounts.Events.Get(receipt)
		if !errors.Is(err, store.ErrNotFound) {
			return nil, err // With no error, it has been done.
		}
		if balance < cents {
			return nil, errOverdrawn
		}
		b.Expect(receipt, store.Absent)
		b.Add(store.Record{Key: receipt, Expires: time.Now().Add(7 * 24 * time.Hour)})
		return []store.Record{{Value: []byte(strconv.Itoa(-cents))}}, nil
	})
	return err
}
