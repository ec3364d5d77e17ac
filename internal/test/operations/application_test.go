package operations

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/admin"
)

// The application takes numbered steps, each one batch to the next of its tables in turn. A step depends only
// on the seed and its number. So the states that the store ever has are those after 0, 1, 2 ... steps, and a
// mixture of two instants is none of them.

var tableConfigs = []struct {
	name string
	store.Config
}{
	{"state", store.Config{SegmentBytes: 4 << 10, MinDirtyRatio: 0.01, TombstoneRetention: 100 * time.Millisecond}},
	{"events", store.Config{SegmentBytes: 16 << 10, KeepHistory: true, Compression: "snappy"}},
	{"unsynced", store.Config{SegmentBytes: 8 << 10, FlushInterval: 50 * time.Millisecond}},
}

// A tableState is what a reader can tell of one table.
type tableState struct {
	Values map[string]string
	Step   int64 // the last that wrote to it, which is kept as a cursor
}

// takeStep applies step n to a model of the tables, and returns its table and its batch.
func takeStep(seed uint64, n int64, model []tableState) (int, *store.Batch) {
	random, i, b := rand.New(rand.NewPCG(seed, uint64(n))), int(n%int64(len(model))), new(store.Batch)
	t := &model[i]
	for range 1 + random.IntN(3) {
		switch key, kind := fmt.Sprint("k", random.IntN(30)), random.IntN(10); {
		case kind < 7:
			t.Values[key] = fmt.Sprintf("%0*d", 1+random.IntN(200), n)
			b.Put(key, []byte(t.Values[key]))
		case kind < 9:
			delete(t.Values, key)
			b.Delete(key)
		default:
			delete(t.Values, key)
			b.Erase(key)
		}
	}
	b.MoveCursor("step", stepPosition(t.Step), stepPosition(n))
	t.Step = n
	return i, b
}

func stepPosition(n int64) store.Position {
	if n == 0 {
		return store.Position{}
	}
	return store.AtOffset(n)
}

func modelAfter(seed uint64, steps int64) []tableState {
	model := make([]tableState, len(tableConfigs))
	for i := range model {
		model[i].Values = map[string]string{}
	}
	for n := int64(1); n <= steps; n++ {
		takeStep(seed, n, model)
	}
	return model
}

// checkState returns how many steps a store has had, or an error unless it is exactly the state after those.
func checkState(s *store.Store, seed uint64) (steps int64, _ error) {
	found := modelAfter(seed, 0)
	for i, cfg := range tableConfigs {
		t, err := s.Table(cfg.name, nil)
		if err != nil {
			return 0, err
		}
		cursor, err := t.Cursor("step")
		if err != nil {
			return 0, err
		}
		if cursor != (store.Position{}) {
			found[i].Step = cursor.Offset()
		}
		steps = max(steps, found[i].Step)
		for r, err := range t.Scan("") {
			if err != nil {
				return 0, err
			}
			found[i].Values[r.Key] = string(r.Value)
		}
	}
	for i, want := range modelAfter(seed, steps) {
		if found[i].Step != want.Step || !maps.Equal(found[i].Values, want.Values) {
			return 0, fmt.Errorf("after %d steps, table %s should be %v, and is %v", steps, tableConfigs[i].name, want, found[i])
		}
	}
	return steps, nil
}

func createTables(s *store.Store) (tables []*store.Table, _ error) {
	for _, cfg := range tableConfigs {
		t, err := s.Table(cfg.name, &cfg.Config)
		if err != nil {
			return nil, err
		}
		tables = append(tables, t)
	}
	return tables, nil
}

// runApplication takes a directory, a seed and whether to serve the admin socket, and steps until it is killed.
func runApplication(args []string) error {
	ctx := context.Background()
	seed, seedErr := strconv.ParseUint(args[1], 10, 64)
	withSocket, socketErr := strconv.ParseBool(args[2])
	s, err := store.Open(args[0], &store.Options{CheckInterval: 20 * time.Millisecond})
	if err := errors.Join(seedErr, socketErr, err); err != nil {
		return err
	}
	if withSocket {
		go admin.Serve(ctx, s) //nolint:errcheck // Without a socket, the archiver reads the files.
	}
	tables, err := createTables(s)
	if err != nil {
		return err
	}
	steps, err := checkState(s, seed)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "stepping")
	for model := modelAfter(seed, steps); err == nil; time.Sleep(time.Millisecond) {
		steps++
		i, b := takeStep(seed, steps, model)
		_, err = tables[i].Write(ctx, b)
	}
	return err
}
