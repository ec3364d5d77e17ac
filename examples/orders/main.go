// Command orders is an HTTP service that keeps entities in a table: conditional writes, a secondary
// index, paging and a change feed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

type options struct {
	dir     string
	brokers string
	port    int
}

func main() {
	var opts options
	flag.StringVar(&opts.dir, "dir", "foldlog-data", "the store's directory")
	flag.StringVar(&opts.brokers, "brokers", "", "keep the orders on the Kafka cluster at these addresses, and a replica in --dir")
	flag.IntVar(&opts.port, "port", 8080, "the port to listen on, at 127.0.0.1")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, opts)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

// openStore is the only code that knows where the data lives.
func openStore(ctx context.Context, opts options) (*store.Store, error) {
	if opts.brokers != "" {
		return kafka.Open(ctx, opts.dir, kafka.Options{Brokers: strings.Split(opts.brokers, ",")})
	}
	return store.Open(opts.dir, nil)
}

// run serves until ctx ends.
func run(ctx context.Context, out io.Writer, opts options) (err error) {
	db, err := openStore(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	table, err := db.EnsureTable("orders", nil)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", opts.port))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "listening on http://%s\n", listener.Addr())

	server := &http.Server{
		Handler:           newHandler(newOrders(table)),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx }, // ends the change feeds
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
