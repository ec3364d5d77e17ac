package fold_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func TestTxScanAgreesWithAMap(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	key := func() string { return fmt.Sprintf("%c%d", 'a'+rng.IntN(3), rng.IntN(12)) }
	maybe := func(s string) string { return s[:len(s)*rng.IntN(2)] }
	model, p := map[string]string{}, newCounter(t, newStore(t))
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		for range rng.IntN(30) {
			k := key()
			if rng.IntN(3) == 0 {
				tx.Delete(k)
				delete(model, k)
			} else {
				model[k] = fmt.Sprint(rng.Int())
				tx.Put(k, []byte(model[k]))
			}
		}
		opts := store.ScanOptions{Prefix: maybe(key()[:1]), From: maybe(key()), To: maybe(key()), Reverse: rng.IntN(2) == 0, KeysOnly: rng.IntN(4) == 0}
		var got, want []string
		for _, k := range slices.Sorted(maps.Keys(model)) {
			switch {
			case !strings.HasPrefix(k, opts.Prefix) || k < opts.From || opts.To != "" && k >= opts.To:
			case opts.KeysOnly:
				want = append(want, k+"=")
			default:
				want = append(want, k+"="+model[k])
			}
		}
		if opts.Reverse {
			slices.Reverse(want)
		}
		most := 1 + rng.IntN(20)
		for r, err := range tx.ScanWith(opts) {
			require.NoError(t, err)
			got = append(got, r.Key+"="+string(r.Value))
			if len(got) == most {
				break
			}
		}
		require.Equal(t, want[:min(most, len(want))], got, "%+v", opts)
		return nil
	}
	for range 60 {
		putKeys(t, p.Source, "x", "y", "z")
		require.NoError(t, p.CatchUp(t.Context()))
	}
}

func TestTxScanConflictsOnlyWithWritesInWhatItCovered(t *testing.T) {
	put := func(key string) func(*store.Batch) { return func(b *store.Batch) { b.Put(key, nil) } }
	for name, c := range map[string]struct {
		rival            func(*store.Batch)
		reverse, onlyOne bool
		calls            int
	}{
		"an insert":            {rival: put("k/3"), calls: 2},
		"an overwrite":         {rival: put("k/2"), calls: 2},
		"a delete":             {rival: func(b *store.Batch) { b.Delete("k/2") }, calls: 2},
		"a delete and insert":  {rival: func(b *store.Batch) { b.Delete("k/2"); b.Put("k/3", nil) }, calls: 2},
		"another prefix":       {rival: put("l"), calls: 1},
		"before the first":     {rival: put("k/1"), onlyOne: true, calls: 2},
		"after the loop ended": {rival: put("k/3"), onlyOne: true, calls: 1},
		"after the last":       {rival: put("k/5"), onlyOne: true, reverse: true, calls: 2},
		"before the last":      {rival: put("k/3"), onlyOne: true, reverse: true, calls: 1},
	} {
		t.Run(name, func(t *testing.T) {
			p := newCounter(t, newStore(t))
			for _, p.Target = range []*store.Table{p.Target, newRemoteTable(t, store.Config{})} {
				putKeys(t, p.Target, "k/2", "k/4")
				calls := 0
				p.Prefix = fmt.Sprint(putKeys(t, p.Source, fmt.Sprint(p.Source.Stats().EndOffset)))
				p.Apply = func(tx *fold.Tx, _ store.Event) error {
					for _, err := range tx.ScanWith(store.ScanOptions{Prefix: "k/", Reverse: c.reverse}) {
						if err != nil {
							return err
						}
						if c.onlyOne {
							break
						}
					}
					calls++
					if calls == 1 {
						write(t, p.Target, c.rival)
					}
					return nil
				}
				require.NoError(t, p.CatchUp(testContext(t)))
				require.Equal(t, c.calls, calls)
			}
		})
	}
}

// Their commits often share a group, where the table's state does not show the earlier ones yet.
func TestProjectionsThatNumberByScanningNeverShareANumber(t *testing.T) {
	db := newStore(t)
	target := openTable(t, db, "target", nil)
	var rivals sync.WaitGroup
	for n := range 6 {
		p := &fold.Projection{Name: fmt.Sprint(n), Source: openTable(t, db, fmt.Sprint("source", n), &lazy), Target: target}
		p.Apply = func(tx *fold.Tx, _ store.Event) error {
			count := 0
			for _, err := range tx.ScanWith(store.ScanOptions{KeysOnly: true}) {
				if err != nil {
					return err
				}
				count++
			}
			tx.Put(fmt.Sprint(count), nil)
			return nil
		}
		rivals.Go(func() {
			for range 20 {
				_, err := p.Source.Put(t.Context(), "k", nil)
				assert.NoError(t, errors.Join(err, p.CatchUp(t.Context())))
			}
		})
	}
	rivals.Wait()
	require.EqualValues(t, 120, target.Stats().Keys)
}

func copyOrErase(tx *fold.Tx, ev store.Event) error {
	if ev.Erased {
		tx.Erase(ev.Key)
	} else {
		tx.Put(ev.Key, ev.Value)
	}
	return nil
}

func TestTxEraseTakesThePastEvenIfTheKeyIsWrittenAgain(t *testing.T) {
	for _, cfg := range []*store.Config{nil, history} {
		db := newStore(t)
		p := &fold.Projection{Name: "copy", Source: openTable(t, db, "source", history), Target: openTable(t, db, "target", cfg), Apply: copyOrErase}
		putKeys(t, p.Source, "ann")
		require.NoError(t, p.CatchUp(t.Context()))
		write(t, p.Source, func(b *store.Batch) {
			b.Erase("ann")
			b.Put("ann", []byte("another"))
		})
		require.NoError(t, p.CatchUp(t.Context()))
		var past []string
		for r, err := range p.Target.History("ann", 0) {
			require.NoError(t, err)
			past = append(past, string(r.Value))
		}
		require.Equal(t, []string{"", "another"}, past)
	}
}

func TestARefusedWriteNamesItsEvent(t *testing.T) {
	p := newCounter(t, newStore(t))
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		tx.Put(strings.TrimPrefix(ev.Key, "bad"), nil)
		return nil
	}
	putKeys(t, p.Source, "a", "b", "bad", "c")
	err := p.CatchUp(t.Context())
	require.ErrorIs(t, err, store.ErrInvalid)
	require.ErrorContains(t, err, `key "bad" at offset 2`)
}
