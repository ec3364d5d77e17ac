package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/foldlog/foldlog/store"
)

// exampleTable opens a table in a temporary store, which done removes.
func exampleTable(cfg *store.Config) (table *store.Table, done func()) {
	dir := exampleMust(os.MkdirTemp("", "foldlog-example-"))
	db := exampleMust(store.Open(dir, nil))
	return exampleMust(db.Table("example", cfg)), func() {
		db.Close()
		os.RemoveAll(dir)
	}
}

func exampleMust[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	dir, err := os.MkdirTemp("", "foldlog-example-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	db, err := store.Open(dir, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	orders, err := db.Table("orders", nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := orders.Put(context.Background(), "order/7", []byte("paid")); err != nil {
		log.Fatal(err)
	}
	r, err := orders.Get("order/7")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s is %s, at offset %d\n", r.Key, r.Value, r.Offset)
	// Output: order/7 is paid, at offset 0
}

func ExampleTable_Write() {
	table, done := exampleTable(nil)
	defer done()

	// Create a user and claim an address together, provided that nobody has the address.
	for _, user := range []string{"user/1", "user/2"} {
		var batch store.Batch
		batch.Expect("email/a@example.com", store.Absent)
		batch.Put("email/a@example.com", []byte(user))
		batch.Put(user, []byte("a@example.com"))
		_, err := table.Write(context.Background(), &batch)
		fmt.Println(user, "conflicts:", errors.Is(err, store.ErrConflict))
	}
	_, err := table.Get("user/2")
	fmt.Println("user/2 is missing:", errors.Is(err, store.ErrNotFound))
	// Output:
	// user/1 conflicts: false
	// user/2 conflicts: true
	// user/2 is missing: true
}

func ExampleTable_Update() {
	table, done := exampleTable(nil)
	defer done()

	increment := func(old []byte, found bool) ([]byte, error) {
		if !found {
			return []byte("1"), nil
		}
		n, err := strconv.Atoi(string(old))
		return []byte(strconv.Itoa(n + 1)), err
	}
	for range 3 {
		exampleMust(table.Update(context.Background(), "visits", increment))
	}
	fmt.Printf("%s\n", exampleMust(table.Get("visits")).Value)
	// Output: 3
}

func ExampleTable_Scan() {
	table, done := exampleTable(nil)
	defer done()
	for _, key := range []string{"order/2", "user/1", "order/1"} {
		exampleMust(table.Put(context.Background(), key, nil))
	}

	for r, err := range table.Scan("order/") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(r.Key)
	}
	// Output:
	// order/1
	// order/2
}

func ExampleTable_Subscribe() {
	table, done := exampleTable(nil)
	defer done()
	ctx := context.Background()
	exampleMust(table.Put(ctx, "mode", []byte("slow")))
	exampleMust(table.Put(ctx, "mode", []byte("fast")))

	for ev, err := range table.Subscribe(ctx, "", store.Current()) {
		if err != nil {
			log.Fatal(err)
		}
		switch ev.Kind {
		case store.KindPut:
			fmt.Printf("%s = %s\n", ev.Key, ev.Value)
		case store.KindCaughtUp:
			fmt.Println("caught up")
			exampleMust(table.Delete(ctx, "mode"))
		case store.KindDelete:
			fmt.Println(ev.Key, "deleted")
			return
		}
	}
	// Output:
	// mode = fast
	// caught up
	// mode deleted
}

func ExampleTable_History() {
	table, done := exampleTable(&store.Config{KeepHistory: true})
	defer done()
	ctx := context.Background()
	exampleMust(table.Put(ctx, "order/7", []byte("placed")))
	exampleMust(table.Put(ctx, "order/8", []byte("placed")))
	exampleMust(table.Put(ctx, "order/7", []byte("paid")))

	for r, err := range table.History("order/7", 0) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s\n", r.Offset, r.Value)
	}
	// Output:
	// 0 placed
	// 2 paid
}

func ExampleTable_View() {
	table, done := exampleTable(&store.Config{KeepHistory: true})
	defer done()
	day := func(n int) time.Time { return time.Date(2020, time.March, n, 0, 0, 0, 0, time.UTC) }
	var batch store.Batch
	batch.Add(store.Record{Key: "price", Value: []byte("100"), Time: day(1)})
	batch.Add(store.Record{Key: "price", Value: []byte("120"), Time: day(20)})
	exampleMust(table.Write(context.Background(), &batch))

	view := exampleMust(table.View(store.AtTime(day(10))))
	defer view.Close()
	fmt.Printf("%s\n", exampleMust(view.Get("price")).Value)
	// Output: 100
}

func ExampleBatch_MoveCursor() {
	table, done := exampleTable(nil)
	defer done()

	// The result of some work and the note that it is done are one write, so a repeat is refused.
	from := exampleMust(table.Cursor("importer"))
	var batch store.Batch
	batch.Put("rows", []byte("500"))
	batch.MoveCursor("importer", from, store.AtOffset(500))
	for range 2 {
		_, err := table.Write(context.Background(), &batch)
		fmt.Println("conflict:", errors.Is(err, store.ErrConflict))
	}
	fmt.Println(exampleMust(table.Cursor("importer")).Offset())
	// Output:
	// conflict: false
	// conflict: true
	// 500
}

func ExampleBatch_Erase() {
	table, done := exampleTable(&store.Config{KeepHistory: true})
	defer done()
	ctx := context.Background()
	exampleMust(table.Put(ctx, "user/1", []byte("a@example.com")))

	var batch store.Batch
	batch.Erase("user/1")
	exampleMust(table.Write(ctx, &batch))
	for r, err := range table.History("user/1", 0) {
		fmt.Println(r.Offset, "deleted:", exampleMust(r, err).Deleted)
	}
	if err := table.Compact(ctx); err != nil { // now the address is in no file either
		log.Fatal(err)
	}
	// Output: 1 deleted: true
}

func ExampleStore_Backup() {
	dir := exampleMust(os.MkdirTemp("", "foldlog-example-"))
	defer os.RemoveAll(dir)
	ctx := context.Background()
	db := exampleMust(store.Open(filepath.Join(dir, "live"), nil))
	defer db.Close()
	exampleMust(exampleMust(db.Table("orders", nil)).Put(ctx, "order/7", []byte("paid")))

	if err := db.Backup(ctx, filepath.Join(dir, "copy")); err != nil {
		log.Fatal(err)
	}
	restored := exampleMust(store.Open(filepath.Join(dir, "copy"), nil))
	defer restored.Close()
	orders := exampleMust(restored.Table("orders", nil))
	fmt.Printf("%s\n", exampleMust(orders.Get("order/7")).Value)
	// Output: paid
}

func ExampleConfig_Set() {
	var cfg store.Config
	if err := cfg.Set("retention.ms", "7d"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg.RetentionTime, cfg.Properties()["cleanup.policy"])
	// Output: 168h0m0s compact,delete
}
