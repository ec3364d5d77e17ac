package compactor_test

import (
	"context"
	"fmt"
	"os"

	"github.com/foldlog/foldlog/compactor"
	"github.com/foldlog/foldlog/log"
)

func Example() {
	dir, err := os.MkdirTemp("", "log")
	check(err)
	defer os.RemoveAll(dir)
	l, err := log.Open(dir, nil)
	check(err)
	defer l.Close()

	for i, key := range []string{"a", "b", "a", "a"} {
		_, err := l.Append(log.Record{Key: []byte(key), Value: fmt.Append(nil, "v", i)})
		check(err)
	}
	check(l.Roll()) // The active segment is never cleaned.

	for due := compactor.Dirtiest(l); due != nil; due = compactor.Dirtiest(l) {
		check(compactor.Clean(context.Background(), due, compactor.Options{}))
	}
	for r, err := range l.Read(0) {
		check(err)
		fmt.Printf("%d %s %s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// 1 b v1
	// 3 a v3
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
