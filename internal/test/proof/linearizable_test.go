package proof

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

const (
	registers      = 4
	clients        = 4
	callsPerClient = 120

	followingClient = 0 // makes its Gets on a read-only store
)

// A cell is a key's value and offset. Every value is written once, and the zero cell is no key.
type cell struct {
	value  string
	offset int64
}

// A transaction is what one call claims to have seen and done, at one instant. Every kind of call
// is one, so the model is only a few lines.
type transaction struct {
	saw      map[int]cell
	sawValue map[int]string // as Update tells no offset
	conflict bool           // then something in saw was not so, and nothing was written
	wrote    map[int]cell
	last     int64 // offset, if it wrote
}

type tableState struct {
	cells [registers]cell
	end   int64
}

func (s tableState) step(tx transaction) (bool, tableState) {
	holds := true
	for key, want := range tx.saw {
		holds = holds && s.cells[key] == want
	}
	for key, want := range tx.sawValue {
		holds = holds && s.cells[key].value == want
	}
	if tx.conflict || len(tx.wrote) == 0 {
		return holds != tx.conflict, s
	}
	for key, written := range tx.wrote {
		s.cells[key] = written
	}
	s.end += int64(len(tx.wrote))
	return holds && tx.last == s.end-1, s
}

var tableModel = porcupine.Model{
	Init: func() any { return tableState{} },
	Step: func(state, tx, _ any) (bool, any) { return state.(tableState).step(tx.(transaction)) },
}

// A client calls a table at random. Its reads and writes go through functions that a test can spoil.
type client struct {
	id     int
	random *rand.Rand
	table  *store.Table
	get    func(key string) (store.Record, error)
	write  func(ctx context.Context, b *store.Batch) (int64, error)
	known  [registers]cell
	values int
}

func (c *client) newValue() string {
	c.values++
	return fmt.Sprintf("%d/%0100d", c.id, c.values)
}

func (c *client) call(ctx context.Context) (tx transaction, err error) {
	key := c.random.IntN(registers)
	name := strconv.Itoa(key)
	switch c.random.IntN(8) {
	case 0:
		value := c.newValue()
		tx.last, err = c.table.Put(ctx, name, []byte(value))
		tx.wrote = map[int]cell{key: {value, tx.last}}
	case 1:
		tx.last, err = c.table.Delete(ctx, name)
		tx.wrote = map[int]cell{key: {}}
	case 2:
		value := c.newValue()
		tx.last, err = c.table.Update(ctx, name, func(old []byte, _ bool) ([]byte, error) {
			tx.sawValue = map[int]string{key: string(old)}
			return []byte(value), nil
		})
		tx.wrote = map[int]cell{key: {value, tx.last}}
	case 3, 4:
		return c.writeTwo(ctx)
	case 5:
		return c.scan()
	default:
		var r store.Record
		r, err = c.get(name)
		c.known[key] = cell{string(r.Value), max(r.Offset, 0)}
		tx.saw, err = map[int]cell{key: c.known[key]}, except(err, store.ErrNotFound)
	}
	return tx, err
}

// writeTwo changes two keys, provided that one of them and a third are as the client last saw them.
func (c *client) writeTwo(ctx context.Context) (tx transaction, err error) {
	var b store.Batch
	keys := c.random.Perm(registers)
	tx.saw = map[int]cell{}
	for _, key := range keys[1:3] {
		if tx.saw[key] = c.known[key]; c.known[key] == (cell{}) {
			b.Expect(strconv.Itoa(key), store.Absent)
		} else {
			b.Expect(strconv.Itoa(key), c.known[key].offset)
		}
	}
	first, second := c.newValue(), c.newValue()
	b.Put(strconv.Itoa(keys[0]), []byte(first))
	b.Put(strconv.Itoa(keys[1]), []byte(second))
	if tx.last, err = c.write(ctx, &b); errors.Is(err, store.ErrConflict) {
		tx.conflict = true
		return tx, nil
	}
	tx.wrote = map[int]cell{keys[0]: {first, tx.last - 1}, keys[1]: {second, tx.last}}
	return tx, err
}

func (c *client) scan() (tx transaction, err error) {
	c.known = [registers]cell{}
	for r, err := range c.table.Scan("") {
		if err != nil {
			return tx, err
		}
		c.known[r.Key[0]-'0'] = cell{string(r.Value), r.Offset}
	}
	tx.saw = map[int]cell{}
	for key, seen := range c.known {
		tx.saw[key] = seen
	}
	return tx, nil
}

// recordHistory runs clients on a new table while it is compacted. prepare may change each client.
func recordHistory(t *testing.T, random *rand.Rand, flushInterval time.Duration, prepare func(c *client, dir string)) []porcupine.Operation {
	dir := t.TempDir()
	s := openStore(t, dir, busy())
	defer func() { require.NoError(t, s.Close()) }()
	table := openTable(t, s, "t", churning(flushInterval))

	var clock, rounds atomic.Int64
	var running sync.WaitGroup
	histories := make([][]porcupine.Operation, clients)
	for id := range clients {
		c := &client{id: id, random: rand.New(rand.NewPCG(random.Uint64(), 0)), table: table, get: table.Get, write: table.Write}
		prepare(c, dir)
		running.Go(func() {
			// Fast clients go on for two compactions, within what the checker can take.
			for n := 0; n < callsPerClient || rounds.Load() < 2 && n < 5*callsPerClient; n++ {
				began := clock.Add(1)
				tx, err := c.call(t.Context())
				if !assert.NoError(t, err) {
					return
				}
				histories[id] = append(histories[id], porcupine.Operation{ClientId: id, Input: tx, Call: began, Return: clock.Add(1)})
			}
		})
	}
	for ; rounds.Load() < 2 || clock.Load() < clients*callsPerClient && !t.Failed(); rounds.Add(1) {
		assert.NoError(t, table.Compact(t.Context()))
	}
	running.Wait()
	return slices.Concat(histories...)
}

func TestConcurrentCallsAreLinearizable(t *testing.T) {
	inBothFlushModes(t, func(t *testing.T, flushInterval time.Duration) {
		random, length := rand.New(rand.NewPCG(testutil.Seed(t), 0)), soak(t, time.Second)
		histories, calls := 0, 0
		for began := time.Now(); histories == 0 || time.Since(began) < length; histories++ {
			var follower *store.Store
			history := recordHistory(t, random, flushInterval, func(c *client, dir string) {
				if c.id == followingClient {
					follower = openStore(t, dir, &store.Options{ReadOnly: true})
					c.get = openTable(t, follower, "t", nil).Get
				}
			})
			require.NoError(t, follower.Close())
			requireLinearizable(t, history)
			calls += len(history)
		}
		t.Logf("%d histories, %d calls", histories, calls)
	})
}

// requireLinearizable checks the writes with the follower's reads, and again with the writer's own.
// The two are not in one order, as the files have a write a moment before the writer shows it.
func requireLinearizable(t *testing.T, history []porcupine.Operation) {
	for _, keepFollower := range []bool{false, true} {
		kept := slices.DeleteFunc(slices.Clone(history), func(op porcupine.Operation) bool {
			tx := op.Input.(transaction)
			return tx.wrote == nil && !tx.conflict && keepFollower != (op.ClientId == followingClient && len(tx.saw) == 1)
		})
		if verdict := porcupine.CheckOperationsTimeout(tableModel, kept, patience); verdict != porcupine.Ok {
			t.Fatalf("this history is %s: %+v", verdict, kept)
		}
	}
}

func TestLinearizabilityCheckCatchesPlantedBugs(t *testing.T) {
	for name, plant := range map[string]func(c *client, _ string){
		"a stale read": func(c *client, _ string) {
			previous := map[string]store.Record{}
			c.get = func(key string) (store.Record, error) {
				r, err := c.table.Get(key)
				r, previous[key] = previous[key], r
				return r, err
			}
		},
		"a conflict that is hidden": func(c *client, _ string) {
			c.write = func(ctx context.Context, b *store.Batch) (int64, error) {
				last, err := c.table.Write(ctx, b)
				return last, except(err, store.ErrConflict)
			}
		},
		"a conflict with nothing": func(c *client, _ string) {
			c.write = func(context.Context, *store.Batch) (int64, error) { return store.Absent, store.ErrConflict }
		},
	} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
			for deadline := time.Now().Add(patience); ; {
				if porcupine.CheckOperationsTimeout(tableModel, recordHistory(t, random, time.Second, plant), patience) == porcupine.Illegal {
					return
				}
				require.True(t, time.Now().Before(deadline), "every history passed")
			}
		})
	}
}
