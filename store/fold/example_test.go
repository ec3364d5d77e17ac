package fold_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func exampleStore() (db *store.Store, done func()) {
	dir := must(os.MkdirTemp("", "foldlog-example-"))
	db = must(store.Open(dir, nil))
	return db, func() {
		db.Close()
		os.RemoveAll(dir)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func ExampleProjection() {
	db, done := exampleStore()
	defer done()
	ctx := context.Background()
	visits := must(db.EnsureTable("visits", &store.Config{KeepHistory: true}))
	trails := must(db.EnsureTable("trails", nil))

	p := &fold.Projection{Name: "trails", Source: visits, Target: trails, Apply: func(tx *fold.Tx, ev store.Event) error {
		trail, err := tx.Get(ev.Key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		tx.Put(ev.Key, fmt.Appendf(trail, "[%s]", ev.Value))
		return nil
	}}
	for _, page := range []string{"home", "cart"} {
		must(visits.Put(ctx, "visitor/1", []byte(page)))
		if err := p.CatchUp(ctx); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%s\n", must(trails.Get("visitor/1")).Value)
	// Output: [home][cart]
}

func ExampleAggregate_Execute() {
	db, done := exampleStore()
	defer done()

	type Flight struct{ Seats []string }
	flights := &fold.Aggregate[Flight]{
		Events:    must(db.EnsureTable("bookings", &store.Config{KeepHistory: true})),
		Snapshots: must(db.EnsureTable("flights", nil)),
		Apply: func(flight *Flight, event store.Record) error {
			flight.Seats = append(flight.Seats, string(event.Value))
			return nil
		},
	}
	for _, seat := range []string{"1A", "1B", "1C"} {
		flight, _, err := flights.Execute(context.Background(), "flight/9", func(flight Flight) ([]store.Record, error) {
			if len(flight.Seats) == 2 {
				return nil, errors.New("sold out")
			}
			return []store.Record{{Value: []byte(seat)}}, nil
		})
		fmt.Println(flight.Seats, err)
	}
	// Output:
	// [1A] <nil>
	// [1A 1B] <nil>
	// [] sold out
}
