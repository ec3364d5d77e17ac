package logmeta

// Replica is what a log that copies a partition of a Kafka topic knows of it.
type Replica struct {
	TopicID    [16]byte `msgpack:"topic_id"`
	Partitions int      `msgpack:"partitions"` // of the topic
	Fill       Fill     `msgpack:"fill"`
	// CaughtUpAt is when the replica last had all of its partition, in milliseconds. Any tombstone
	// that it lacks was written later, and so lasts until at least delete.retention.ms after that.
	CaughtUpAt int64 `msgpack:"level_at"`
}

// IsZero reports whether the log is no replica.
func (r Replica) IsZero() bool { return r == Replica{} }

// Fill says whether a replica's records make a state that its topic really had.
type Fill uint8

// The values of Fill. A log that is no replica is always Complete.
const (
	Complete  Fill = iota
	HasHoles       // It has skipped overwritten records, and has yet to reach those that replaced them.
	Loading        // It started empty, and has yet to reach the topic's end.
	Resetting      // It is being emptied.
)

// ReplicaEpoch is the lineage id of a leader epoch, or with -1 of the time before any. It is the
// same on every machine.
func ReplicaEpoch(topic uint32, leaderEpoch int32) uint64 {
	return uint64(topic)<<32 | uint64(uint32(leaderEpoch+1))
}

// LeaderEpoch is the inverse of ReplicaEpoch.
func LeaderEpoch(id uint64) int32 { return int32(uint32(id)) - 1 }

// SharesTopic reports whether the log is a replica, and id is an epoch of its partition.
func (m *Meta) SharesTopic(id uint64) bool {
	return !m.Replica.IsZero() && id>>32 == m.Lineage[0].ID>>32
}
