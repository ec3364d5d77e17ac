package typed_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

func Example() {
	type Order struct {
		State string
		Cents int64
	}
	dir := must(os.MkdirTemp("", "foldlog-example-"))
	defer os.RemoveAll(dir)
	db := must(store.Open(dir, nil))
	defer db.Close()
	ctx := context.Background()

	orders := typed.New[Order](must(db.EnsureTable("orders", nil)), typed.MsgPack)
	must(orders.Put(ctx, "order/7", Order{State: "new", Cents: 1250}))
	must(orders.Update(ctx, "order/7", func(order *Order, _ bool) error {
		order.State = "paid"
		return nil
	}))
	fmt.Printf("%+v\n", must(orders.Get("order/7")).Value)
	// Output: {State:paid Cents:1250}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
