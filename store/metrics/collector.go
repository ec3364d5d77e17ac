// Package metrics exposes a store's tables to Prometheus. docs/metrics.md lists the series.
package metrics

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/foldlog/foldlog/internal/engine/cursor"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/store"
)

// NewCollector returns a collector of every table in s, those created later included, labelled by
// table and partition. It starts no goroutine. A scrape opens any table that is not open yet; one that
// cannot be opened shows only foldlog_table_failing, and a closed store only foldlog_up.
//
// To register several stores, tell them apart with prometheus.WrapRegistererWith.
func NewCollector(s *store.Store) prometheus.Collector {
	return collector{(*manager.Manager)(s)}
}

type collector struct {
	store *manager.Manager
}

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{up, failing, syncDuration, replicaLag, consumerLag, consumerFailing, consumerError, archiveLag, archiveFailing} {
		descs <- desc
	}
	for _, s := range allSeries {
		descs <- s.desc
	}
}

// Collect reports trouble as a value and never as an error, which would fail the whole scrape.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	entries, err := c.store.Entries()
	metrics <- prometheus.MustNewConstMetric(up, prometheus.GaugeValue, oneIf(err == nil))
	for _, entry := range entries {
		c.collectTable(metrics, entry.Key)
	}
	if err == nil {
		c.collectArchives(metrics)
	}
}

func (c collector) collectArchives(metrics chan<- prometheus.Metric) {
	now := c.store.Options().Env.Clock.Now()
	for _, status := range c.store.Archives() {
		url := strings.ToValidUTF8(status.URL, "?")
		metrics <- prometheus.MustNewConstMetric(archiveLag, prometheus.GaugeValue, max(now.Sub(status.LevelAt).Seconds(), 0), url)
		metrics <- prometheus.MustNewConstMetric(archiveFailing, prometheus.GaugeValue, oneIf(status.Failure != ""), url)
	}
}

func (c collector) collectTable(metrics chan<- prometheus.Metric, key manifest.Key) {
	labels := []string{key.Name, strconv.Itoa(key.Partition)}
	// Not Store.Partition, which would create a table again that has just been dropped.
	t, err := c.store.Existing(key)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrClosed) {
		return
	}
	if err != nil {
		metrics <- prometheus.MustNewConstMetric(failing, prometheus.GaugeValue, 1, labels...)
		return
	}
	r := reading{stats: (*store.Table)(t).Stats(), counters: t.Counters()}
	consumers, err := cursor.Consumers(c.store, t)
	if t.Closed() != nil {
		return
	}
	metrics <- prometheus.MustNewConstMetric(failing, prometheus.GaugeValue, oneIf(r.stats.Err != nil || err != nil), labels...)
	metrics <- syncHistogram(&r.counters, labels)
	if t.Status().Replica {
		metrics <- prometheus.MustNewConstMetric(replicaLag, prometheus.GaugeValue, float64(r.stats.ReplicaLag), labels...)
	}
	for _, s := range allSeries {
		metrics <- prometheus.MustNewConstMetric(s.desc, s.kind, s.value(&r), labels...)
	}
	for _, consumer := range consumers {
		collectConsumer(metrics, consumer, labels)
	}
}

func collectConsumer(metrics chan<- prometheus.Metric, c cursor.Cursor, tableLabels []string) {
	name := c.Name
	if !utf8.ValidString(name) { // Replacing the bad bytes could give two consumers one label.
		name = strconv.Quote(name)
	}
	labels := append(slices.Clip(tableLabels), name)
	metrics <- prometheus.MustNewConstMetric(consumerLag, prometheus.GaugeValue, float64(c.Note.Lag), labels...)
	metrics <- prometheus.MustNewConstMetric(consumerFailing, prometheus.GaugeValue, oneIf(c.Note.Error != ""), labels...)
	if c.Note.Error != "" {
		metrics <- prometheus.MustNewConstMetric(consumerError, prometheus.GaugeValue, 1, append(labels, strings.ToValidUTF8(c.Note.Error, "?"))...)
	}
}

func syncHistogram(counters *table.Counters, labels []string) prometheus.Metric {
	var count uint64
	cumulative := make(map[float64]uint64, len(table.SyncBounds))
	for i, n := range counters.SyncBuckets {
		count += uint64(n)
		if i < len(table.SyncBounds) {
			cumulative[table.SyncBounds[i].Seconds()] = count
		}
	}
	return prometheus.MustNewConstHistogram(syncDuration, count, counters.SyncTime.Seconds(), cumulative, labels...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
