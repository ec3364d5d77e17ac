package proof

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"

	"github.com/foldlog/foldlog/store"
)

// A ledger is one writer's share of a table. Step n is a batch that follows from the seed and n
// alone, and that stores n, so any process can tell from a table what the table must hold.
type ledger struct {
	seed   uint64
	writer int

	steps  int
	values map[string]string
}

const ledgerKeys = 96

func newLedger(seed uint64, writer int) *ledger {
	return &ledger{seed: seed, writer: writer, values: map[string]string{}}
}

func (l *ledger) prefix() string   { return fmt.Sprintf("w%d/", l.writer) }
func (l *ledger) stepsKey() string { return l.prefix() + "steps" }

// changes returns step n. Keys with high numbers change seldom, so they outlive many cleanings.
func (l *ledger) changes(n int) []store.Record {
	random := rand.New(rand.NewPCG(l.seed+uint64(l.writer), uint64(n)))
	records := []store.Record{{Key: l.stepsKey(), Value: []byte(strconv.Itoa(n))}}
	for range 1 + random.IntN(4) {
		records = append(records, store.Record{
			Key:     l.prefix() + strconv.Itoa(random.IntN(1+random.IntN(ledgerKeys))),
			Value:   []byte(strconv.Itoa(n) + strings.Repeat(".", random.IntN(80))),
			Deleted: random.IntN(3) == 0,
		})
	}
	return records
}

func (l *ledger) write(ctx context.Context, table *store.Table, n int) error {
	var b store.Batch
	for _, r := range l.changes(n) {
		b.Add(r)
	}
	_, err := table.Write(ctx, &b)
	return err
}

// stored returns the last step that a table has.
func (l *ledger) stored(table *store.Table) (int, error) {
	r, err := table.Get(l.stepsKey())
	if err != nil {
		return 0, except(err, store.ErrNotFound)
	}
	return strconv.Atoi(string(r.Value))
}

// check returns an error unless got is exactly the state after some step, which is no earlier than
// atLeast or than the step of the last check.
func (l *ledger) check(got map[string]string, atLeast int) error {
	steps, err := strconv.Atoi(cmp.Or(got[l.stepsKey()], "0"))
	if err != nil {
		return err
	}
	if due := max(atLeast, l.steps); steps < due {
		return fmt.Errorf("writer %d is at step %d, though step %d was acknowledged or seen", l.writer, steps, due)
	}
	for l.steps < steps {
		l.steps++
		for _, r := range l.changes(l.steps) {
			if l.values[r.Key] = string(r.Value); r.Deleted {
				delete(l.values, r.Key)
			}
		}
	}
	if !maps.Equal(got, l.values) {
		return fmt.Errorf("after step %d, writer %d has\n%v\nand should have\n%v", steps, l.writer, got, l.values)
	}
	return nil
}

func (l *ledger) checkTable(table *store.Table, atLeast int) error {
	got, err := collect(table.Scan(l.prefix()))
	if err != nil {
		return err
	}
	return l.check(got, atLeast)
}

// A mirror keeps a copy of one ledger through a subscription, and starts again after a gap.
type mirror struct {
	mu     sync.Mutex
	values map[string]string
}

// run returns the first error other than a gap.
func (m *mirror) run(ctx context.Context, table *store.Table, prefix string) error {
	for {
		last := store.Absent
		for event, err := range table.Subscribe(ctx, prefix, store.Current()) {
			if except(err, store.ErrGap) != nil {
				return err
			}
			if event.Kind == store.KindPut || event.Kind == store.KindDelete {
				if event.Offset <= last {
					return fmt.Errorf("offset %d came after offset %d", event.Offset, last)
				}
				last = event.Offset
			}
			m.apply(event)
		}
	}
}

func (m *mirror) apply(event store.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch event.Kind {
	case store.KindReset:
		m.values = map[string]string{}
	case store.KindPut:
		m.values[event.Key] = string(event.Value)
	case store.KindDelete:
		delete(m.values, event.Key)
	}
}

func (m *mirror) equals(values map[string]string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Equal(m.values, values)
}
