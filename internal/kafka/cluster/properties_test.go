package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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
