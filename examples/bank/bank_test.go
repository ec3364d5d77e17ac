package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/typed"
)

func TestProgramTransfersAndErasesACustomerFromEveryFile(t *testing.T) {
	dir := t.TempDir()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, dir))
	require.Equal(t, `after 25 transfers, A1 holds 7500 cents
after 25 transfers, A2 holds 2500 cents
an overdraft is refused: account A2 holds only 2500 cents
after erasing A2: {Owner: Cents:0}
`, out.String())

	require.Equal(t, []string{"events-0", "snapshots-0"}, tablesHolding(t, dir, "first customer"))
	require.Empty(t, tablesHolding(t, dir, "second customer"))
}

func tablesHolding(t *testing.T, dir, text string) (tables []string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if strings.Contains(string(data), text) {
			tables = append(tables, filepath.Base(filepath.Dir(path)))
		}
		return err
	}))
	return tables
}

func TestRacingTransfersNeverOverdrawOrLoseMoney(t *testing.T) {
	db, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer db.Close()
	b, err := newBank(db)
	require.NoError(t, err)
	ctx := t.Context()
	_, err = b.open(ctx, "payer", "payer", 30)
	require.NoError(t, err)

	var payees sync.WaitGroup
	for n := range 4 {
		id := fmt.Sprint("payee", n)
		_, err := b.open(ctx, id, id, 0)
		require.NoError(t, err)
		payees.Go(func() {
			for range 20 {
				if _, err := b.transfer(ctx, "payer", id, 1); !errors.Is(err, errRefused) {
					assert.NoError(t, err)
				}
			}
		})
	}
	payees.Wait()

	require.NoError(t, b.balances.CatchUp(ctx))
	var total int64
	for r, err := range b.balances.Target.Scan("payee") {
		require.NoError(t, err)
		account, offset, err := b.accounts.Load(ctx, r.Key)
		require.NoError(t, err)
		cents, err := b.balance(ctx, r.Key, offset)
		require.NoError(t, err)
		require.Equal(t, account.Cents, cents)
		total += cents
	}
	require.EqualValues(t, 30, total)
}

func TestBalanceLogicNeedsNoStore(t *testing.T) {
	b := &bank{events: typed.New[Event](nil, typed.MsgPack)}
	var tx fold.Tx
	for _, cents := range []int64{500, -120} {
		data, err := typed.MsgPack.Marshal(Event{Cents: cents})
		require.NoError(t, err)
		require.NoError(t, b.applyToBalances(&tx, store.Event{Kind: store.KindPut, Record: store.Record{Key: "A", Value: data}}))
	}
	balance, err := tx.Get("A")
	require.NoError(t, err)
	require.Equal(t, "380", string(balance))
}
