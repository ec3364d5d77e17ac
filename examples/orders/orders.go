package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

// Order is the entity. It is stored under order/<id>, with an empty index record under
// customer/<customer>/<id> in the same table, so that one batch changes both.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	State    string `json:"state"`
	Cents    int64  `json:"cents"`
}

const orderPrefix = "order/"

// indexPrefix escapes the name, or customer "a" would own the orders of customer "a/b".
func indexPrefix(customer string) string {
	return "customer/" + url.PathEscape(customer) + "/"
}

type orders struct {
	table *store.Table
	typed *typed.Table[Order]
}

func newOrders(table *store.Table) *orders {
	return &orders{table: table, typed: typed.New[Order](table, typed.JSON)}
}

func (o *orders) get(id string) (typed.Record[Order], error) {
	return o.typed.Get(orderPrefix + id)
}

// replace stores next, or deletes the order if next is nil, provided that it is still at version:
// the offset of its record, or store.Absent. It returns the new version.
func (o *orders) replace(ctx context.Context, id string, version int64, next *Order) (int64, error) {
	old, err := o.get(id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return 0, err
	}
	if old.Offset != version {
		return 0, fmt.Errorf("%w: order %q is not at the version given; fetch it, and send its ETag as If-Match",
			store.ErrConflict, id)
	}
	var batch store.Batch
	batch.Expect(orderPrefix+id, version)
	if version != store.Absent && (next == nil || next.Customer != old.Value.Customer) {
		batch.Delete(indexPrefix(old.Value.Customer) + id)
	}
	// The order goes last, because Write returns the offset of the last record.
	if next == nil {
		batch.Delete(orderPrefix + id)
		return o.table.Write(ctx, &batch)
	}
	batch.Put(indexPrefix(next.Customer)+id, nil)
	if err := o.typed.Stage(&batch, orderPrefix+id, *next); err != nil {
		return 0, err
	}
	return o.table.Write(ctx, &batch)
}

// A page holds orders by ascending id. Next, if set, is the id to continue after.
type page struct {
	Orders []Order `json:"orders"`
	Next   string  `json:"next,omitempty"`
}

// list pages through all orders, or one customer's. The view keeps index and orders in step.
func (o *orders) list(customer, after string, limit int) (page, error) {
	view, err := o.table.View(store.Newest())
	if err != nil {
		return page{}, err
	}
	defer view.Close()

	prefix := orderPrefix
	if customer != "" {
		prefix = indexPrefix(customer)
	}
	result := page{Orders: []Order{}}
	for r, err := range view.ScanWith(store.ScanOptions{Prefix: prefix, From: prefix + after + "\x00"}) {
		if err != nil {
			return page{}, err
		}
		if len(result.Orders) == limit {
			result.Next = result.Orders[limit-1].ID
			break
		}
		if customer != "" {
			r, err = view.Get(orderPrefix + r.Key[len(prefix):])
			if err != nil {
				return page{}, err
			}
		}
		order, err := o.typed.Decode(r)
		if err != nil {
			return page{}, err
		}
		result.Orders = append(result.Orders, order.Value)
	}
	return result, nil
}
