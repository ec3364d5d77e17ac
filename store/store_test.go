package store_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func TestBadInputGetsItsErrorAndChangesNothing(t *testing.T) {
	r := newRig(t, store.Config{MaxBatchBytes: 100_000}, store.Options{})
	r.put(strings.Repeat("k", 65_535), "")
	cancelled, cancel := context.WithCancel(background)
	cancel()
	put := func(ctx context.Context, key string, size int) error {
		_, err := r.Put(ctx, key, make([]byte, size))
		return err
	}
	write := func(record store.Record) error {
		var b store.Batch
		b.Put("fine", nil)
		b.Add(record)
		_, err := r.Write(background, &b)
		return err
	}
	open := func(name string, cfg *store.Config) error {
		_, err := r.db.Table(name, cfg)
		return err
	}
	before := r.disk.Files()
	_, emptyGet := r.Get("")
	for i, c := range []struct{ got, want error }{
		{put(background, "", 1), store.ErrInvalid},
		{put(background, strings.Repeat("k", 65_536), 1), store.ErrTooLarge},
		{put(background, "\x00foldlog/cursor/c", 1), store.ErrInvalid},
		{put(background, "k", 100_000), store.ErrTooLarge},
		{put(cancelled, "k", 1), context.Canceled},
		{emptyGet, store.ErrInvalid},
		{write(store.Record{}), store.ErrInvalid},
		{write(store.Record{Key: "k", NoKey: true}), store.ErrInvalid},
		{write(store.Record{Key: "k", Headers: []store.Header{{Key: "\x00foldlog/erase"}}}), store.ErrInvalid},
		{open("../x", nil), store.ErrInvalid},
		{open("..", nil), store.ErrInvalid},
		{open("", nil), store.ErrInvalid},
		{open(strings.Repeat("n", 250), nil), store.ErrInvalid},
		{open("new", &store.Config{RetentionTime: -1}), store.ErrInvalid},
		{open("new", &store.Config{SegmentBytes: 1023}), store.ErrInvalid},
		{open("new", &store.Config{Compression: "brotli"}), store.ErrInvalid},
		{open("t", &store.Config{KeepHistory: true}), store.ErrInvalid},
		{r.Configure(store.Config{MinDirtyRatio: 1.5}), store.ErrInvalid},
		{r.db.Drop("missing"), store.ErrNotFound},
	} {
		require.ErrorIs(t, c.got, c.want, "case %d", i)
	}
	require.Equal(t, before, r.disk.Files())
}

func TestASecondWriterIsRefusedByName(t *testing.T) {
	db, _, dir := onRealDisk(t, nil, nil)
	_, err := store.Open(dir, nil)
	require.ErrorIs(t, err, store.ErrLocked)
	require.ErrorContains(t, err, fmt.Sprint("process ", os.Getpid()))
	require.NoError(t, db.Close())
	db, err = store.Open(dir, nil)
	require.NoError(t, err)
	require.NoError(t, db.Close())
}

func TestEveryMethodIsErrClosedAfterCloseOrDrop(t *testing.T) {
	for _, drop := range []bool{false, true} {
		db, table, dir := onRealDisk(t, nil, nil)
		if drop {
			require.NoError(t, db.Drop("t"))
			require.NoDirExists(t, filepath.Join(dir, "t-0"))
		} else {
			require.NoError(t, db.Close())
			_, err := db.Table("t", nil)
			require.ErrorIs(t, err, store.ErrClosed)
			_, err = db.Tables()
			require.ErrorIs(t, err, store.ErrClosed)
		}
		errs := make([]error, 9)
		_, errs[0] = table.Put(background, "k", nil)
		_, errs[1] = table.Write(background, &store.Batch{})
		_, errs[2] = table.Update(background, "k", nil)
		_, errs[3] = table.Get("k")
		_, errs[4] = table.View(store.Newest())
		_, errs[5] = table.Cursor("c")
		_, errs[6] = untilCaughtUp(table, "", store.Newest())
		for _, errs[7] = range table.Scan("") {
			continue
		}
		for _, errs[8] = range table.History("k", 0) {
			continue
		}
		errs = append(errs, table.Compact(background), table.TrimBefore(background, 0), table.Sync(),
			table.Configure(store.Config{}), table.Stats().Err)
		for i, err := range errs {
			require.ErrorIs(t, err, store.ErrClosed, "method %d", i)
		}
	}
}

func TestValuesAreCopiedAndNilIsEmpty(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	value := []byte("kept")
	r.write(func(b *store.Batch) {
		b.Put("a", value)
		b.Put("empty", nil)
		copy(value, "lost")
	})
	for _, record := range recordsOf(t, r.Scan("")) {
		require.False(t, record.Deleted)
		clear(record.Value)
	}
	require.Equal(t, map[string]string{"a": "kept", "empty": ""}, r.state())

	missing, err := r.Get("missing")
	require.ErrorIs(t, err, store.ErrNotFound)
	require.Equal(t, store.Absent, missing.Offset)
	refusal := errors.New("no")
	_, err = r.Update(background, "a", func([]byte, bool) ([]byte, error) { return nil, refusal })
	require.ErrorIs(t, err, refusal)
	require.EqualValues(t, 2, r.Stats().EndOffset)
}

func TestTablesSpreadOverDisksAndKeepTheirSettings(t *testing.T) {
	extra := t.TempDir()
	cfg := store.Config{KeepHistory: true, RetentionTime: time.Hour, Compression: "lz4"}
	db, first, dir := onRealDisk(t, nil, &store.Options{ExtraDirs: []string{extra}})
	for n := range 2 {
		_, err := db.Partition("parts", n, &cfg)
		require.NoError(t, err)
	}
	again, err := db.Table("t", nil)
	require.NoError(t, err)
	require.Same(t, first, again)
	require.DirExists(t, filepath.Join(extra, "parts-0"))
	require.DirExists(t, filepath.Join(dir, "parts-1"))
	require.NoError(t, db.Close())

	db, err = store.Open(dir, nil)
	require.NoError(t, err)
	tables, err := db.Tables()
	require.NoError(t, err)
	require.Equal(t, []store.TableInfo{{Name: "parts", Partitions: []int{0, 1}}, {Name: "t", Partitions: []int{0}}}, tables)
	_, err = db.Table("parts", nil)
	require.ErrorIs(t, err, store.ErrInvalid)
	table, err := db.Partition("parts", 0, nil)
	require.NoError(t, err)
	require.Equal(t, cfg, table.Config())
	require.NoError(t, db.Close())

	require.NoError(t, os.RemoveAll(extra)) // as if it were not mounted
	db, err = store.Open(dir, nil)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Partition("parts", 0, nil)
	require.ErrorIs(t, err, store.ErrCorrupt)
	_, err = db.Partition("parts", 1, nil)
	require.NoError(t, err)
}

func TestSetTakesKafkasValuesAndPeoples(t *testing.T) {
	for _, c := range []struct {
		name, value string
		want        store.Config
	}{
		{"retention.ms", "604800000", store.Config{RetentionTime: 7 * 24 * time.Hour}},
		{"retention.ms", "1d 12h", store.Config{RetentionTime: 36 * time.Hour}},
		{"retention.ms", "-1", store.Config{}},
		{"retention.ms", "0", store.Config{RetentionTime: 1}},
		{"retention.bytes", "1GiB", store.Config{RetentionBytes: 1 << 30}},
		{"index.interval.bytes", "0", store.Config{IndexInterval: 1}},
		{"delete.retention.ms", "0", store.Config{TombstoneRetention: 1}},
		{"min.compaction.lag.ms", "0", store.Config{}},
		{"max.compaction.lag.ms", "9223372036854775807", store.Config{}},
		{"min.cleanable.dirty.ratio", "0", store.Config{MinDirtyRatio: 5e-324}},
		{"cleanup.policy", "delete", store.Config{KeepHistory: true}},
		{"compression.type", "ZSTD", store.Config{Compression: "zstd"}},
	} {
		var cfg, copied store.Config
		require.NoError(t, cfg.Set(c.name, c.value))
		require.Equal(t, c.want, cfg, "%s=%s", c.name, c.value)
		for name, value := range cfg.Properties() {
			require.NoError(t, copied.Set(name, value))
		}
		require.Equal(t, cfg.Properties(), copied.Properties())
	}
	for name, value := range map[string]string{
		"retention.ms": "-2", "segment.bytes": "2GiB", "segment.ms": "soon", "retention": "1d",
		"cleanup.policy": "keep", "min.cleanable.dirty.ratio": "NaN", "retention.bytes": "1,5GB",
	} {
		var cfg store.Config
		require.ErrorIs(t, cfg.Set(name, value), store.ErrInvalid, name)
		require.Zero(t, cfg)
	}
}
