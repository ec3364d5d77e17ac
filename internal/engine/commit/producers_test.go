package commit_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// produced is a batch of two records from an idempotent producer.
func (r *rig) produced(id int64, epoch int16, sequence int32) *commit.Write {
	b := r.batchOf(batch.Record{Key: []byte("k"), Value: []byte("1")}, batch.Record{Key: []byte("k"), Value: []byte("2")})
	b.Rebrand(batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}, false)
	return &commit.Write{Batch: b}
}

func TestProducersBatchesAreJudgedAlikeInOneGroupAndInMany(t *testing.T) {
	steps := []struct {
		why      string
		id       int64
		epoch    int16
		sequence int32
		last     int64
		err      error
	}{
		{"a new producer starts anywhere", 1, 0, 10, 1, nil},
		{"a retry gets its first offsets", 1, 0, 10, 1, nil},
		{"a sequence is skipped", 1, 0, 14, -1, commit.ErrOutOfOrder},
		{"the next is due", 1, 0, 12, 3, nil},
		{"another producer has its own sequence", 2, 0, math.MaxInt32 - 1, 5, nil},
		{"a sequence wraps", 2, 0, 0, 7, nil},
		{"an older batch is still known", 1, 0, 10, 1, nil},
		{"a new epoch must start at zero", 1, 1, 14, -1, commit.ErrOutOfOrder},
		{"a new epoch starts", 1, 1, 0, 9, nil},
		{"the old epoch is over", 1, 0, 14, -1, commit.ErrOldEpoch},
		{"second of the epoch", 1, 1, 2, 11, nil},
		{"third", 1, 1, 4, 13, nil},
		{"fourth", 1, 1, 6, 15, nil},
		{"fifth", 1, 1, 8, 17, nil},
		{"five batches are known", 1, 1, 0, 9, nil},
		{"sixth", 1, 1, 10, 19, nil},
		{"six are not", 1, 1, 0, -1, commit.ErrOutOfOrder},
	}
	for _, fit := range []int{1, 3, len(steps)} {
		withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
			r.fit = fit
			var writes []*commit.Write
			for _, step := range steps {
				writes = append(writes, r.produced(step.id, step.epoch, step.sequence))
			}
			for i, err := range r.group(nil, writes...) {
				assert.ErrorIs(t, err, steps[i].err, steps[i].why)
				assert.Equal(t, steps[i].last, writes[i].Last, steps[i].why)
			}
			assert.EqualValues(t, 20, r.log.End())
		})
	}
}

func TestRetryOfAFailedBatchIsWritten(t *testing.T) {
	withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
		verdicts := r.group(func([]*commit.Write) (int, error) { return 0, assert.AnError }, r.produced(1, 0, 0), r.produced(1, 0, 0))
		assert.Equal(t, []error{assert.AnError, assert.AnError}, verdicts)
		require.NoError(t, r.Write(t.Context(), r.produced(1, 0, 0)))
		assert.EqualValues(t, 2, r.log.End())
	})
}

func TestRetryIsKnownAfterATrimAndAReopening(t *testing.T) {
	withRig(t, settings.Settings{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.Write(t.Context(), r.produced(1, 0, 0)))
		require.NoError(t, r.producers.Save(r.log))
		require.NoError(t, r.log.Trim(2))
		require.NoError(t, r.Write(t.Context(), r.produced(1, 0, 2)))
		r.close()
		r.open()
		for sequence, last := range map[int32]int64{0: 1, 2: 3} {
			retry := r.produced(1, 0, sequence)
			require.NoError(t, r.Write(t.Context(), retry))
			assert.Equal(t, last, retry.Last)
		}
		assert.EqualValues(t, 4, r.log.End())
	})
}
