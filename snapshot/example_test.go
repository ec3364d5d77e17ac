package snapshot_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/foldlog/foldlog/snapshot"
)

func Example() {
	dir, err := os.MkdirTemp("", "snapshot")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "keys")

	entries := []snapshot.Entry{{Key: "order/1", Offset: 7}, {Key: "order/2", Offset: 3}, {Key: "user/1", Offset: 9}}
	check(snapshot.Write(path, 10, slices.Values(entries)))

	s, err := snapshot.Open(path)
	check(err)
	defer s.Close()
	offset, err := s.Get("order/1")
	check(err)
	fmt.Println(offset, "replay from", s.End())
	for e, err := range s.From("order/2") {
		check(err)
		fmt.Println(e.Key, e.Offset)
	}
	// Output:
	// 7 replay from 10
	// order/2 3
	// user/1 9
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
