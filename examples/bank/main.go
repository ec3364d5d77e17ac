// Command bank keeps accounts as streams of events: aggregates with snapshots, an atomic transfer, a
// projection of balances, and erasure. It works in a temporary directory, which it removes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/foldlog/foldlog/store"
)

func main() {
	dir, err := os.MkdirTemp("", "foldlog-bank-")
	if err == nil {
		err = errors.Join(run(context.Background(), os.Stdout, dir), os.RemoveAll(dir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bank:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, dir string) error {
	db, err := store.Open(dir, nil)
	if err != nil {
		return err
	}
	defer db.Close()
	b, err := newBank(db)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var projecting sync.WaitGroup
	projecting.Go(func() { _ = b.balances.Run(ctx) }) // Wait reports whatever stops it
	defer projecting.Wait()
	defer stop()

	if err := trade(ctx, out, b); err != nil {
		return err
	}
	if err := b.erase(ctx, "A2"); err != nil {
		return err
	}
	account, _, err := b.accounts.Load(ctx, "A2")
	fmt.Fprintf(out, "after erasing A2: %+v\n", account)
	return err
}

func trade(ctx context.Context, out io.Writer, b *bank) error {
	if _, err := b.open(ctx, "A1", "first customer", 10_000); err != nil {
		return err
	}
	offset, err := b.open(ctx, "A2", "second customer", 0)
	for i := 0; i < 25 && err == nil; i++ {
		offset, err = b.transfer(ctx, "A1", "A2", 100)
	}
	if err != nil {
		return err
	}
	for _, id := range []string{"A1", "A2"} {
		cents, err := b.balance(ctx, id, offset)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "after 25 transfers, %s holds %d cents\n", id, cents)
	}
	if _, err = b.transfer(ctx, "A2", "A1", 9_999); errors.Is(err, errRefused) {
		fmt.Fprintln(out, "an overdraft is", err)
		return nil
	}
	return err
}
