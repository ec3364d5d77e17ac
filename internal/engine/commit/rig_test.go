package commit_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

const dir = "/log"

// A rig is a queue over a log in memory. It is its own sink, and so sees each group and can fail it.
type rig struct {
	*commit.Queue
	t         *testing.T
	env       vfs.Env
	log       *partition.Log
	states    *state.Machine
	producers commit.Producers

	fit      int   // It bounds the writes in one Append, unless it is zero.
	appended []int // It has the size of each group that reached Append.
	// intercept, if set, takes the place of the next Append.
	intercept func(accepted []*commit.Write) (int, error)
}

// withRig runs a test where synctest.Wait can tell that every writer has joined the line.
func withRig(t *testing.T, s settings.Settings, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, env: simfs.New(1).Start().Env()}
		require.NoError(t, vfs.MakeDir(r.env.FS, dir))
		require.NoError(t, partition.Create(r.env, dir, logmeta.New(r.env, s)))
		r.open()
		defer r.close()
		test(t, r)
	})
}

func (r *rig) open() {
	var err error
	r.log, err = partition.Open(dir, partition.Options{Env: r.env, Logger: hclog.NewNullLogger(), OnChange: func() { r.states.LogChanged() }})
	require.NoError(r.t, err)
	r.states, err = state.Load(r.log, state.Options{
		Name: "t-0", Env: r.env, Logger: hclog.NewNullLogger(), Cache: new(partition.Cache), Observer: &r.producers, OnIndexDue: func() {},
	})
	require.NoError(r.t, err)
	r.Queue = commit.NewQueue(r.states, &r.producers, r)
}

func (r *rig) close() {
	r.states.BeginClose()
	r.states.Close()
	require.NoError(r.t, r.log.Close())
}

func (r *rig) Admit(context.Context, *commit.Write) error { return nil }
func (r *rig) Prepare() error                             { return nil }

func (r *rig) Fit(group []*commit.Write) int {
	if r.fit == 0 {
		return len(group)
	}
	return min(r.fit, len(group))
}

func (r *rig) Append(accepted, group []*commit.Write) (int, error) {
	r.appended = append(r.appended, len(group))
	if intercept := r.intercept; intercept != nil {
		r.intercept = nil
		return intercept(accepted)
	}
	return r.store(accepted...)
}

// store appends and publishes, as a table's sink does.
func (r *rig) store(writes ...*commit.Write) (int, error) {
	if len(writes) == 0 {
		return 0, nil
	}
	entries := make([]partition.Entry, len(writes))
	for i, w := range writes {
		entries[i].Batch = w.Batch
	}
	if _, err := r.log.Append(entries); err != nil {
		return 0, err
	}
	for _, w := range writes {
		w.Last = w.Batch.LastOffset()
	}
	return len(writes), r.states.Apply(entries, r.log.End())
}

// hold keeps the queue's lead with a write of nothing, so that later writers line up, until release.
// That makes next the interception of the Append after.
func (r *rig) hold(next func([]*commit.Write) (int, error)) (release func()) {
	gate := make(chan struct{})
	r.intercept = func([]*commit.Write) (int, error) {
		<-gate
		r.appended, r.intercept = nil, next
		return 0, nil
	}
	r.start(r.t.Context(), new(commit.Write))
	return sync.OnceFunc(func() { close(gate) })
}

// start returns once w is decided or waits.
func (r *rig) start(ctx context.Context, w *commit.Write) <-chan error {
	verdict := make(chan error, 1)
	go func() { verdict <- r.Write(ctx, w) }()
	synctest.Wait()
	return verdict
}

// group commits the writes as one group, in this order, and returns their errors. intercept may be nil.
func (r *rig) group(intercept func([]*commit.Write) (int, error), writes ...*commit.Write) (verdicts []error) {
	release := r.hold(intercept)
	var waiting []<-chan error
	for _, w := range writes {
		waiting = append(waiting, r.start(r.t.Context(), w))
	}
	release()
	for _, verdict := range waiting {
		verdicts = append(verdicts, <-verdict)
	}
	return verdicts
}

// offset returns that of the key's value in the published state, or -1.
func (r *rig) offset(key string) int64 {
	s, err := r.states.Pin()
	require.NoError(r.t, err)
	defer s.Release()
	offset, err := s.Offset(key)
	require.NoError(r.t, err)
	return offset
}

func (r *rig) batchOf(records ...batch.Record) batch.Batch {
	var out batch.Builder
	out.Reset(0, batch.None)
	for i := range records {
		records[i].Offset, records[i].Time = int64(i), r.env.Clock.Now().UnixMilli()
		out.Add(&records[i])
	}
	b, err := out.Finish()
	require.NoError(r.t, err)
	return b
}

func (r *rig) put(key string, expect ...commit.Expectation) *commit.Write {
	return &commit.Write{Batch: r.batchOf(batch.Record{Key: []byte(key), Value: []byte("v")}), Expect: expect}
}

func at(key string, offset int64) commit.Expectation {
	return commit.Expectation{Key: key, Offset: offset}
}
