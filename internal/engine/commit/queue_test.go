package commit_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const (
	cursor     = batch.CursorPrefix + "c"
	batchLimit = 1000
)

// A model commits one write at a time, to a map.
type model struct {
	end    int64
	values map[string]batch.Record
}

func (m *model) offset(key string) int64 {
	if r, ok := m.values[key]; ok {
		return r.Offset
	}
	return -1
}

func (m *model) write(w *commit.Write, records []batch.Record) (last int64, err error) {
	if len(w.Batch) > batchLimit {
		return -1, errs.ErrTooLarge
	}
	for _, e := range w.Expect {
		if e.ByValue && string(m.values[e.Key].Value) != string(e.Value) || !e.ByValue && m.offset(e.Key) != e.Offset {
			return -1, errs.ErrConflict
		}
	}
	last = -1
	for _, r := range records {
		r.Offset, last = m.end, m.end
		m.values[string(r.Key)] = r
		if r.Value == nil {
			delete(m.values, string(r.Key))
		}
		m.end++
	}
	return last, nil
}

var modelKeys = []string{"a", "b", "c", cursor}

// randomWrite has up to three records and two expectations, most of which hold in m.
func randomWrite(r *rig, m *model, random *rand.Rand) (w *commit.Write, records []batch.Record) {
	w = new(commit.Write)
	for range random.IntN(3) {
		key := modelKeys[random.IntN(len(modelKeys))]
		e := commit.Expectation{Key: key, Offset: m.offset(key), ByValue: key == cursor, Value: m.values[key].Value}
		if random.IntN(5) == 0 {
			e.Offset, e.Value = max(m.end-1-random.Int64N(4), -1), fmt.Append(nil, random.IntN(3))
		}
		w.Expect = append(w.Expect, e)
	}
	for range random.IntN(4) {
		record := batch.Record{Key: []byte(modelKeys[random.IntN(len(modelKeys))])}
		switch n := random.IntN(20); {
		case n == 0:
			record.Value = make([]byte, batchLimit)
		case n > 4:
			record.Value = fmt.Append(nil, random.IntN(3))
		}
		records = append(records, record)
	}
	if len(records) > 0 {
		w.Batch = r.batchOf(records...)
	}
	return w, records
}

func TestGroupGivesTheVerdictsOfOneWriteAtATime(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	withRig(t, settings.Settings{MaxBatchBytes: batchLimit, SegmentBytes: 8 << 10}, func(t *testing.T, r *rig) {
		m := &model{values: map[string]batch.Record{}}
		for range 300 {
			size := 1 + random.IntN(8)
			writes, lasts, want := make([]*commit.Write, size), make([]int64, size), make([]error, size)
			for i := range size {
				w, records := randomWrite(r, m, random)
				writes[i] = w
				lasts[i], want[i] = m.write(w, records)
			}
			r.fit = random.IntN(4)
			for i, err := range r.group(nil, writes...) {
				require.ErrorIs(t, err, want[i], "write %d of %d", i, size)
				require.Equal(t, lasts[i], writes[i].Last)
			}
			require.Equal(t, r.Fit(writes), r.appended[0])
			require.Equal(t, m.end, r.states.Last().End)
			for _, key := range modelKeys[:3] {
				require.Equal(t, m.offset(key), r.offset(key))
			}
		}
	})
}

func TestNoVerdictComesBeforeTheSinkHasFinished(t *testing.T) {
	withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
		synced := make(chan struct{})
		release := r.hold(func(accepted []*commit.Write) (int, error) {
			<-synced
			return r.store(accepted...)
		})
		accepted, refused := r.start(t.Context(), r.put("k")), r.start(t.Context(), r.put("l", at("k", -1)))
		release()
		synctest.Wait()
		assert.Empty(t, accepted)
		assert.Empty(t, refused)
		close(synced)
		assert.NoError(t, <-accepted)
		assert.ErrorIs(t, <-refused, errs.ErrConflict)
	})
}

func TestFailedAppendSparesTheWrittenAndVoidsTheConflicts(t *testing.T) {
	for _, failure := range []error{errs.ErrNoSpace, errs.ErrOutcomeUnknown} {
		withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
			r.fit = 3
			writes := []*commit.Write{r.put("written"), r.put("failed"), r.put("refused", at("failed", -1)), r.put("in the next part")}
			verdicts := r.group(func(accepted []*commit.Write) (int, error) {
				n, err := r.store(accepted[0])
				return n, errors.Join(err, failure)
			}, writes...)

			assert.NoError(t, verdicts[0])
			assert.ErrorIs(t, verdicts[1], failure)
			for _, err := range verdicts[2:] {
				assert.ErrorContains(t, err, failure.Error())
				assert.NotErrorIs(t, err, errs.ErrConflict)
				assert.NotErrorIs(t, err, errs.ErrOutcomeUnknown)
			}
			assert.Equal(t, []int64{0, -1, -1, -1}, []int64{writes[0].Last, writes[1].Last, writes[2].Last, writes[3].Last})
			assert.NoError(t, r.Write(t.Context(), r.put("later", at("failed", -1))))
		})
	}
}

func TestStaleGroupIsCheckedAgain(t *testing.T) {
	withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
		rival, wasRefused := r.put("k"), r.put("b", at("k", 0))
		verdicts := r.group(func([]*commit.Write) (int, error) {
			_, err := r.store(rival)
			return 0, errors.Join(err, commit.ErrStale)
		}, r.put("a", at("k", -1)), wasRefused)
		assert.ErrorIs(t, verdicts[0], errs.ErrConflict)
		assert.NoError(t, verdicts[1])
		assert.EqualValues(t, 1, wasRefused.Last)
		assert.EqualValues(t, -1, r.offset("a"))
	})
}

func TestContextCountsOnlyUntilAWriteIsTaken(t *testing.T) {
	withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
		early, cancelEarly := context.WithCancel(t.Context())
		late, cancelLate := context.WithCancel(t.Context())
		defer cancelLate()
		release := r.hold(func(accepted []*commit.Write) (int, error) {
			cancelLate()
			return r.store(accepted...)
		})
		left, leader, taken := r.start(early, r.put("left")), r.start(late, r.put("leader")), r.start(late, r.put("taken"))
		cancelEarly()
		assert.ErrorIs(t, <-left, context.Canceled)
		release()
		assert.NoError(t, <-leader)
		assert.NoError(t, <-taken)
		assert.Equal(t, []int64{-1, 0, 1}, []int64{r.offset("left"), r.offset("leader"), r.offset("taken")})
	})
}

func TestLeaderTakesOnABoundedGroup(t *testing.T) {
	withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
		large := r.batchOf(batch.Record{Key: []byte("k"), Value: make([]byte, 9<<20)})
		writes := []*commit.Write{r.put("leader"), {Batch: large}, {Batch: large}, r.put("next leader"), r.put("last")}
		verdicts := r.group(func(accepted []*commit.Write) (int, error) { return len(accepted), nil }, writes...)
		assert.NoError(t, errors.Join(verdicts...))
		assert.Equal(t, []int{3, 2}, r.appended)
	})
}

func TestClosingFailsThoseInLine(t *testing.T) {
	withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
		release := r.hold(nil)
		first, second := r.start(t.Context(), r.put("a")), r.start(t.Context(), r.put("b"))
		r.states.BeginClose()
		release()
		assert.ErrorIs(t, <-first, errs.ErrClosed)
		assert.ErrorIs(t, <-second, errs.ErrClosed)
		assert.Zero(t, r.log.End())
	})
}
