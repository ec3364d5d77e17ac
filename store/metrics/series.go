package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
)

// A reading is what one scrape learns about one table.
type reading struct {
	stats    store.Stats
	counters table.Counters
}

// A series is a number that every open table has.
type series struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*reading) float64
}

var (
	up           = prometheus.NewDesc("foldlog_up", "1 if the store is open and can list its tables.", nil, nil)
	failing      = describe("table_failing", "1 if the table cannot be opened, refuses writes, or its background work fails.")
	syncDuration = describe("sync_duration_seconds", "Time taken by syncs of the log.")
	replicaLag   = describe("replica_lag_offsets", "How far the local replica is behind its Kafka partition.")

	consumerLag     = describe("consumer_lag_offsets", "Offsets from the first event that a consumer has yet to handle to the end of its source.", "consumer")
	consumerFailing = describe("consumer_failing", "1 if a consumer's last attempt failed.", "consumer")
	consumerError   = describe("consumer_last_error_info", "1, with the error as a label, while a consumer is failing.", "consumer", "error")

	archiveLag = prometheus.NewDesc("foldlog_archive_lag_seconds",
		"Time since the last instant that the archive is known to have.", []string{"archive"}, nil)
	archiveFailing = prometheus.NewDesc("foldlog_archive_failing",
		"1 if the archiver's last shipment, base or pruning failed.", []string{"archive"}, nil)
)

var allSeries = []series{
	counter("written_records_total", "Records appended to the log.",
		func(r *reading) int64 { return r.counters.Records }),
	counter("written_bytes_total", "Bytes of record batches appended to the log.",
		func(r *reading) int64 { return r.counters.Bytes }),

	gauge("log_size_bytes", "Bytes of record batches in the log.",
		func(r *reading) int64 { return r.stats.Bytes }),
	gauge("log_segments", "Segments in the log, the active one included.",
		func(r *reading) int { return r.stats.Segments }),
	gauge("log_records", "Records in the log, overwritten values and tombstones included.",
		func(r *reading) int64 { return r.stats.Records }),
	gauge("log_start_offset", "The first offset that has not expired.",
		func(r *reading) int64 { return r.stats.StartOffset }),
	gauge("log_end_offset", "The next offset to be written.",
		func(r *reading) int64 { return r.stats.EndOffset }),
	gauge("keys", "Keys that have a value.",
		func(r *reading) int64 { return r.stats.Keys }),

	gauge("dirty_ratio", "The share of the closed segments' bytes that compaction has yet to see.",
		func(r *reading) float64 { return r.stats.DirtyRatio }),
	counter("cleaner_runs_total", "Cleanings that finished.",
		func(r *reading) int64 { return r.counters.Cleanings }),
	counter("cleaner_failures_total", "Cleanings that failed.",
		func(r *reading) int64 { return r.counters.CleanerFailures }),
	counter("cleaner_read_bytes_total", "Bytes read by the cleaner.",
		func(r *reading) int64 { return r.counters.CleanerBytesRead }),
	counter("cleaner_written_bytes_total", "Bytes written by the cleaner.",
		func(r *reading) int64 { return r.counters.CleanerBytesWritten }),
	counter("key_snapshots_total", "Runs of the key index that were written, by saves and merges.",
		func(r *reading) int64 { return r.counters.Snapshots }),

	counter("retention_deleted_segments_total", "Segments deleted by retention or trimming.",
		func(r *reading) int64 { return r.counters.ExpiredSegments }),
	counter("retention_deleted_bytes_total", "Bytes deleted by retention or trimming.",
		func(r *reading) int64 { return r.counters.ExpiredBytes }),

	gauge("subscribers", "Subscriptions that are being read in this process.",
		func(r *reading) int { return r.stats.Subscribers }),
	gauge("subscriber_lag_offsets", "How far the slowest subscriber is behind the end of the log.",
		func(r *reading) int64 { return r.stats.SubscriberLag }),
}

func describe(name, help string, moreLabels ...string) *prometheus.Desc {
	return prometheus.NewDesc("foldlog_"+name, help, append([]string{"table", "partition"}, moreLabels...), nil)
}

func counter(name, help string, value func(*reading) int64) series {
	s := gauge(name, help, value)
	s.kind = prometheus.CounterValue
	return s
}

func gauge[N int | int64 | float64](name, help string, value func(*reading) N) series {
	return series{describe(name, help), prometheus.GaugeValue, func(r *reading) float64 { return float64(value(r)) }}
}
