package cluster

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/foldlog/foldlog/internal/format/settings"
)

func TestSettingsSurviveATripThroughATopic(t *testing.T) {
	for _, s := range []settings.Settings{
		{},
		{KeepHistory: true},
		{RetentionTime: time.Hour, RetentionBytes: 1 << 30},
		{SegmentBytes: 1 << 20, SegmentAge: time.Hour, SegmentJitter: time.Minute, IndexBytes: 2048, IndexInterval: 64},
		{MinDirtyRatio: 0.1, MinCompactionLag: time.Second, MaxCompactionLag: time.Hour, TombstoneRetention: time.Nanosecond},
		{Compression: "zstd", MaxBatchBytes: 1000},
	} {
		assert.Equal(t, s, fromProperties(topicProperties(s)))
	}
}

// Configure waits until the topic reads back as what it asked for, so it would time out on any of these.
func TestEverySettingReadsBackAsTheSameTopic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := rapid.SampledFrom([]time.Duration{0, 0, 1, time.Millisecond, 1500 * time.Microsecond, time.Hour, forever - 1, forever})
		size := rapid.SampledFrom([]int64{0, 1 << 20, math.MaxInt32})
		s := settings.Settings{
			KeepHistory:   rapid.Bool().Draw(t, "history"),
			RetentionTime: span.Draw(t, "retention"), RetentionBytes: rapid.SampledFrom([]int64{0, 1, math.MaxInt64}).Draw(t, "bytes"),
			SegmentAge: span.Draw(t, "age"), SegmentJitter: span.Draw(t, "jitter"), TombstoneRetention: span.Draw(t, "tombstones"),
			MinCompactionLag: span.Draw(t, "least lag"), MaxCompactionLag: span.Draw(t, "most lag"),
			SegmentBytes: size.Draw(t, "segment"), IndexBytes: size.Draw(t, "index"), IndexInterval: size.Draw(t, "interval"),
			MaxBatchBytes: size.Draw(t, "batch"),
			MinDirtyRatio: rapid.SampledFrom([]float64{0, math.SmallestNonzeroFloat64, 1e-9, 0.5, 1}).Draw(t, "ratio"),
			Compression:   rapid.SampledFrom([]string{"", "none", "lz4"}).Draw(t, "codec"),
		}
		if s.Validate() != nil {
			s.MinCompactionLag = 0
		}
		require.NoError(t, s.Validate())
		require.Equal(t, topicProperties(s), topicProperties(fromProperties(topicProperties(s))))
	})
}

func TestCompactOnlyTopicIgnoresItsRetention(t *testing.T) {
	connect := fromProperties(map[string]string{policy: "compact", retentionTime: "604800000", "compression.type": "uncompressed"})
	assert.Equal(t, settings.Settings{}, connect)

	assert.Equal(t, map[string]string{"delete.retention.ms": "1000"}, changes(connect, settings.Settings{TombstoneRetention: time.Second}))
	assert.Equal(t, map[string]string{policy: "compact,delete", retentionBytes: "5", retentionTime: "-1"},
		changes(connect, settings.Settings{RetentionBytes: 5}), "the retention that it ignored must not come into force")
}

func TestTopicWithNoPolicyKeepsEverything(t *testing.T) {
	assert.Equal(t, settings.Settings{KeepHistory: true}, fromProperties(map[string]string{policy: "", retentionTime: "1"}))
}

func TestAbsenceIsJudgedByHalfATombstonesLife(t *testing.T) {
	s := settings.Settings{TombstoneRetention: 10 * time.Second}
	assert.False(t, mayHaveMissedDelete(1000, 5999, s))
	assert.True(t, mayHaveMissedDelete(1000, 6000, s))
	assert.True(t, mayHaveMissedDelete(1000, 999, s), "the clock has stepped back")
}
