package log_test

import (
	"fmt"
	"os"

	"github.com/foldlog/foldlog/log"
)

func Example() {
	dir, err := os.MkdirTemp("", "log")
	check(err)
	defer os.RemoveAll(dir)

	l, err := log.Open(dir, map[string]string{"cleanup.policy": "delete", "retention.ms": "7d"})
	check(err)
	defer l.Close()

	for _, reading := range []string{"19.5", "20.0", "20.5"} {
		_, err := l.Append(log.Record{Key: []byte("kitchen"), Value: []byte(reading)})
		check(err)
	}
	for r, err := range l.Read(1) {
		check(err)
		fmt.Printf("%d %s %s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// 1 kitchen 20.0
	// 2 kitchen 20.5
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
