package fold

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

// reloadPause keeps a mirror that meets one gap after another from spinning.
const reloadPause = 50 * time.Millisecond

// Mirror keeps the keys under one prefix in memory, decoded. What it shows is always a state that the
// table had: never half a batch, nor what is left of one that compaction has thinned. Like the table, it
// hides a value from its deadline on. After store.ErrGap it loads the table again, and shows the last
// state until it has the new one.
//
// All readers share the values, so they must not change what one points to. Do not copy a Mirror after
// first use, or change its fields while a call is running.
type Mirror[T any] struct {
	Source *store.Table
	Prefix string

	// Codec decodes the values. Nil is typed.MsgPack.
	Codec typed.Codec

	// OnChange is optional. Run calls it after the first load, with every key, and then with what differs
	// after each change, in key order. The mirror stands still meanwhile: OnChange may read it, and must
	// not Wait for it.
	OnChange func(changes []Change[T])

	running atomic.Bool
	status  status

	mu       sync.RWMutex            // It guards the rest. Only Run writes them, so it reads without the lock.
	shown    map[string]*mirrored[T] // It is nil until the first load.
	reported store.Position          // OnChange has heard of all before it. It is zero until then.
}

// A Change is a key of a Mirror that has a new value, or no longer has one.
type Change[T any] struct {
	Key     string
	Value   T // zero if Deleted
	Deleted bool
}

// mirrored is one key's value.
type mirrored[T any] struct {
	value   T
	offset  int64
	sum     uint64 // It tells this record from another at its offset, as after a restore.
	expires time.Time
	expired atomic.Bool // A clock that is set back must not revive the value.
}

func (v *mirrored[T]) live(source *store.Table) bool {
	if v != nil && !v.expires.IsZero() && !now(source).Before(v.expires) {
		v.expired.Store(true)
	}
	return v != nil && !v.expired.Load()
}

// Get returns key's value, or store.ErrNotFound. Until the first load it is store.ErrInvalid: call Wait.
func (m *Mirror[T]) Get(key string) (value T, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	switch v := m.shown[key]; {
	case m.shown == nil:
		return value, m.errNotLoaded()
	case v.live(m.Source):
		return v.value, nil
	}
	return value, fmt.Errorf("%w: the mirror has no key %.200q", store.ErrNotFound, key)
}

// Snapshot returns a new map of all keys, as of one instant. Until the first load it is store.ErrInvalid.
func (m *Mirror[T]) Snapshot() (map[string]T, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.shown == nil {
		return nil, m.errNotLoaded()
	}
	all := make(map[string]T, len(m.shown))
	for key, v := range m.shown {
		if v.live(m.Source) {
			all[key] = v.value
		}
	}
	return all, nil
}

func (m *Mirror[T]) errNotLoaded() error {
	return fmt.Errorf("%w: the mirror of prefix %q has not loaded yet; start Run, and call Wait", store.ErrInvalid, m.Prefix)
}

// Wait returns once the mirror reflects the record of Source at offset and all before it, under Prefix or
// not, and OnChange has heard of them. With store.Absent it waits for the first load. If Run has stopped
// short of offset, it returns the error that stopped Run.
func (m *Mirror[T]) Wait(ctx context.Context, offset int64) error {
	return m.status.await(ctx, func() (bool, error) {
		m.mu.RLock()
		at := m.reported
		m.mu.RUnlock()
		if at == store.Oldest() || at.Offset() > offset {
			return at != store.Oldest(), nil
		}
		done, err := nothingUntil(ctx, m.Source, m.Prefix, at, offset)
		if errors.Is(err, store.ErrGap) { // Run has moved on, or is loading again.
			return false, nil
		}
		return done, err
	})
}

// Run loads the mirror and keeps it current. It returns ctx's error when that ends, or the error that
// stopped it, such as a value that cannot be decoded. The mirror then keeps its last state.
func (m *Mirror[T]) Run(ctx context.Context) (err error) {
	busy := m.running.Swap(true)
	if busy {
		return fmt.Errorf("%w: the mirror of prefix %q is already running; call Run once", store.ErrInvalid, m.Prefix)
	}
	m.status.started()
	err = errors.New("the goroutine running the mirror exited") // stands if OnChange calls runtime.Goexit
	defer func() {
		m.running.Store(false)
		m.status.stopped(err)
	}()

	cause := m.follow(ctx)
	for errors.Is(cause, store.ErrGap) && sleep(ctx, m.Source, reloadPause) == nil {
		cause = m.follow(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("mirror of prefix %q: %w", m.Prefix, cause)
}

// follow loads the table and then applies its changes, until there is an error. Events gather in pending,
// where nil is a delete, and are shown whenever they add up to a state of the table.
func (m *Mirror[T]) follow(ctx context.Context) error {
	if m.Source == nil {
		return fmt.Errorf("%w: Source is nil; set it", store.ErrInvalid)
	}
	// A replica would otherwise load a state older than what the cluster had at the call.
	if err := engineOf(m.Source).CatchUp(ctx); err != nil {
		return err
	}
	pending := make(map[string]*mirrored[T], len(m.shown))
	for key := range m.shown {
		pending[key] = nil
	}
	loaded, first := false, m.shown == nil
	values := typed.New[T](m.Source, m.Codec)
	for ev, err := range m.Source.Subscribe(ctx, m.Prefix, store.Current()) {
		switch {
		case err != nil:
			return err
		case ev.NoKey:
		case ev.Kind == store.KindPut:
			r, err := values.Decode(ev.Record)
			if err != nil {
				return err
			}
			pending[ev.Key] = &mirrored[T]{value: r.Value, offset: ev.Offset, sum: xxhash.Sum64(ev.Value), expires: ev.Expires}
		case ev.Kind == store.KindDelete:
			pending[ev.Key] = nil
		case ev.Kind == store.KindTrim:
			m.trim(pending, ev.Offset)
		case ev.Kind == store.KindCaughtUp:
			loaded = true
		}
		// A position reaches beyond its offset while its reader lacks records that later ones have replaced.
		if !loaded || ev.More || (*changes.Position)(&ev.Next).Reach() > ev.Next.Offset() {
			continue
		}
		if err := m.show(pending, ev.Next, first); err != nil {
			return err
		}
		pending, first = map[string]*mirrored[T]{}, false
	}
	return nil
}

// trim deletes the keys whose last record is below start.
func (m *Mirror[T]) trim(pending map[string]*mirrored[T], start int64) {
	for key, v := range m.shown {
		if _, changed := pending[key]; !changed && v.offset < start {
			pending[key] = nil
		}
	}
	for key, v := range pending {
		if v != nil && v.offset < start {
			pending[key] = nil
		}
	}
}

// show applies pending in one step, and reports what differs. With always, it reports even nothing.
func (m *Mirror[T]) show(pending map[string]*mirrored[T], at store.Position, always bool) (err error) {
	var differences []Change[T]
	if m.OnChange != nil {
		differences = m.differences(pending)
	}
	m.mu.Lock()
	if m.shown == nil {
		m.shown = make(map[string]*mirrored[T], len(pending))
	}
	for key, v := range pending {
		if v != nil && !v.expired.Load() {
			m.shown[key] = v
		} else {
			delete(m.shown, key)
		}
	}
	m.mu.Unlock()

	if m.OnChange != nil && (always || len(differences) > 0) {
		defer panicAsError(&err)
		m.OnChange(differences)
	}
	m.mu.Lock()
	m.reported = at
	m.mu.Unlock()
	m.status.moved()
	return nil
}

func (m *Mirror[T]) differences(pending map[string]*mirrored[T]) (all []Change[T]) {
	for _, key := range slices.Sorted(maps.Keys(pending)) {
		old, v := m.shown[key], pending[key]
		switch live := v.live(m.Source); {
		case live && (old == nil || old.offset != v.offset || old.sum != v.sum):
			all = append(all, Change[T]{Key: key, Value: v.value})
		case !live && old != nil:
			all = append(all, Change[T]{Key: key, Deleted: true})
		}
	}
	return all
}
