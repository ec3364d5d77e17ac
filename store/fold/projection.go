package fold

import (
	"context"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/store"
)

// Projection keeps Target equal to the fold of Source. Its writes and its cursor go into Target in
// one batch, after Source is synced that far, so each event takes effect exactly once, whatever
// crashes and however many copies of the projection run.
//
// When it is behind it commits many events in one write; otherwise each at once. The events of one
// batch of Source take effect together, unless Apply fails among them or their writes exceed what
// Target takes in one batch. If anyone else changes a key that Apply has read, the uncommitted events
// are applied again, so projections can share keys.
//
// A new projection starts with the oldest record that Source still has. store.ErrGap stops it; to
// rebuild, call Reset or drop Target. Do not copy a Projection after first use, or change it while a call
// is running.
type Projection struct {
	// Name names the cursor in Target. Each projection into one table needs its own.
	Name string

	// Source and Target may be in different stores. They may also be the same table, provided that
	// Apply writes no key under Prefix.
	Source, Target *store.Table

	// Prefix selects the keys of Source that Apply gets.
	Prefix string

	// Apply gets puts and deletes only, in offset order. An error or a panic stops the projection
	// before that event: earlier events are committed, and nothing of this one. Run's error then names
	// the event's key and offset.
	Apply func(tx *Tx, ev store.Event) error

	status status
}

// Run applies events as they arrive. It returns ctx's error when that ends, or the error that stopped
// the projection; calling it again resumes from the cursor.
func (p *Projection) Run(ctx context.Context) (err error) {
	p.status.started()
	err = errors.New("the goroutine running the projection exited") // stands if Apply calls runtime.Goexit
	defer func() { p.status.stopped(err) }()

	r, startErr := p.newRunner(ctx)
	if startErr != nil {
		return p.explain(ctx, startErr)
	}
	return p.explain(ctx, r.follow(ctx))
}

// CatchUp returns once Target reflects all that Source held when it was called.
func (p *Projection) CatchUp(ctx context.Context) error {
	r, err := p.newRunner(ctx)
	if err == nil {
		err = r.catchUp(ctx)
	}
	if err == nil {
		p.status.recovered()
	}
	return p.explain(ctx, err)
}

func (p *Projection) checkTables() error {
	if p.Name == "" || p.Source == nil || p.Target == nil {
		return fmt.Errorf("%w: Name, Source or Target is missing; set all three", store.ErrInvalid)
	}
	return nil
}

// explain names the projection in err, unless that is nil or only says that ctx has ended.
func (p *Projection) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ended(ctx, err):
		return ctx.Err()
	default:
		return fmt.Errorf("projection %q: %w", p.Name, err)
	}
}

// sourceError replaces the remedy for a gap: a projection cannot start again from the current state.
func sourceError(err error) error {
	if errors.Is(err, store.ErrGap) {
		return fmt.Errorf("cannot continue from its cursor (%w); call Reset or drop Target to rebuild it", err)
	}
	return err
}

func isChange(ev *store.Event) bool {
	return ev.Kind == store.KindPut || ev.Kind == store.KindDelete
}
