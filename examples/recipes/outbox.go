package recipes

import (
	"context"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func placeOrder(ctx context.Context, shop *store.Table, id string, order, mail []byte) error {
	var b store.Batch
	b.Put("order/"+id, order)
	b.Put("outbox/placed/"+id, mail) // Each message has a key of its own.
	_, err := shop.Write(ctx, &b)
	return err
}

func newMailer(shop *store.Table, send func(ctx context.Context, id string, mail []byte) error) *fold.Consumer {
	return &fold.Consumer{
		Name: "mailer", Source: shop, Cursors: shop, Prefix: "outbox/", IgnoreRemovedDeletes: true,
		Handle: func(ctx context.Context, events []store.Event) error {
			var sent store.Batch
			for _, ev := range events {
				if ev.Kind != store.KindPut {
					continue
				}
				if err := send(ctx, ev.Key, ev.Value); err != nil {
					return err
				}
				sent.Delete(ev.Key)
			}
			_, err := shop.Write(ctx, &sent)
			return err
		},
	}
}
