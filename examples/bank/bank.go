package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/typed"
)

// Event is one change to an account, stored under the account's id.
type Event struct {
	Owner string // set by the event that opens the account
	Cents int64  // paid in, or out if negative
}

// Account is the state that commands are checked against.
type Account struct {
	Owner string
	Cents int64
}

var errRefused = errors.New("refused")

type bank struct {
	events   *typed.Table[Event]
	accounts *fold.Aggregate[Account]
	balances *fold.Projection
}

func newBank(db *store.Store) (*bank, error) {
	events, err := db.EnsureTable("events", &store.Config{KeepHistory: true})
	if err != nil {
		return nil, err
	}
	snapshots, err := db.EnsureTable("snapshots", nil)
	if err != nil {
		return nil, err
	}
	balances, err := db.EnsureTable("balances", nil)
	if err != nil {
		return nil, err
	}
	b := &bank{events: typed.New[Event](events, typed.MsgPack)}
	b.accounts = &fold.Aggregate[Account]{Events: events, Snapshots: snapshots, Every: 10, Apply: b.applyToAccount}
	b.balances = &fold.Projection{Name: "balances", Source: events, Target: balances, Apply: b.applyToBalances}
	return b, nil
}

func (b *bank) applyToAccount(account *Account, r store.Record) error {
	event, err := b.events.Decode(r)
	if err != nil {
		return err
	}
	if event.Value.Owner != "" {
		account.Owner = event.Value.Owner
	}
	account.Cents += event.Value.Cents
	return nil
}

func (b *bank) applyToBalances(tx *fold.Tx, ev store.Event) error {
	if ev.Kind == store.KindDelete { // Only an erasure deletes an account.
		tx.Erase(ev.Key)
		return nil
	}
	event, err := b.events.Decode(ev.Record)
	if err != nil {
		return err
	}
	var cents int64
	stored, err := tx.Get(ev.Key)
	if err == nil {
		cents, err = strconv.ParseInt(string(stored), 10, 64)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	tx.Put(ev.Key, strconv.AppendInt(nil, cents+event.Value.Cents, 10))
	return nil
}

// open is a command on one entity. Like each command, it returns the offset of its last event.
func (b *bank) open(ctx context.Context, id, owner string, cents int64) (int64, error) {
	_, offset, err := b.accounts.Execute(ctx, id, func(account Account) ([]store.Record, error) {
		if account.Owner != "" || owner == "" || cents < 0 {
			return nil, fmt.Errorf("%w: a new account needs an unused id, an owner and no debt", errRefused)
		}
		opened, err := b.events.Encode(id, Event{Owner: owner, Cents: cents})
		return []store.Record{opened}, err
	})
	return offset, err
}

// transfer changes two entities in one batch, and starts over if either has changed meanwhile.
func (b *bank) transfer(ctx context.Context, from, to string, cents int64) (int64, error) {
	if from == to || cents <= 0 {
		return 0, fmt.Errorf("%w: a transfer needs two accounts and a positive amount", errRefused)
	}
	for {
		var batch store.Batch
		if err := b.stagePayment(ctx, &batch, from, -cents); err != nil {
			return 0, err
		}
		if err := b.stagePayment(ctx, &batch, to, cents); err != nil {
			return 0, err
		}
		if offset, err := b.accounts.Events.Write(ctx, &batch); !errors.Is(err, store.ErrConflict) {
			return offset, err
		}
	}
}

func (b *bank) stagePayment(ctx context.Context, batch *store.Batch, id string, cents int64) error {
	account, offset, err := b.accounts.Load(ctx, id)
	switch {
	case err != nil:
		return err
	case account.Owner == "":
		return fmt.Errorf("%w: there is no account %s", errRefused, id)
	case account.Cents+cents < 0:
		return fmt.Errorf("%w: account %s holds only %d cents", errRefused, id, account.Cents)
	}
	batch.Expect(id, offset)
	return b.events.Stage(batch, id, Event{Cents: cents})
}

// balance reads the projection once that reflects the write at offset.
func (b *bank) balance(ctx context.Context, id string, offset int64) (int64, error) {
	if err := b.balances.Wait(ctx, offset); err != nil {
		return 0, err
	}
	r, err := b.balances.Target.Get(id)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(string(r.Value), 10, 64)
}

// erase removes a customer's events, and all that was derived from them, from the files.
func (b *bank) erase(ctx context.Context, id string) error {
	var batch store.Batch
	batch.Erase(id)
	offset, err := b.accounts.Events.Write(ctx, &batch)
	if err != nil {
		return err
	}
	_, err = b.accounts.Snapshots.Write(ctx, &batch) // The projection erases the balance.
	return errors.Join(err, b.balances.Wait(ctx, offset),
		b.accounts.Events.Compact(ctx), b.accounts.Snapshots.Compact(ctx), b.balances.Target.Compact(ctx))
}
