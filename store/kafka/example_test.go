package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/foldlog/foldlog/store/kafka"
)

func ExampleOpen() {
	ctx := context.Background()
	db, err := kafka.Open(ctx, "replica", kafka.Options{Brokers: []string{"localhost:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	orders, err := db.EnsureTable("orders", nil)
	if err == nil {
		_, err = orders.Put(ctx, "order/7", []byte("paid"))
	}
	if errors.Is(err, kafka.ErrFenced) {
		log.Print("another process is the writer now")
	} else if err != nil {
		log.Print(err)
	}
}

func ExamplePartitionOf() {
	fmt.Println(kafka.PartitionOf("key/1", 3))
	// Output: 0
}
