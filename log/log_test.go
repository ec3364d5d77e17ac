package log_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/log"
)

func open(t *testing.T, dir string, settings map[string]string) *log.Log {
	t.Helper()
	l, err := log.Open(dir, settings)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func TestRecordsComeBackExactlyAfterReopening(t *testing.T) {
	dir, when := t.TempDir(), time.UnixMilli(-5).UTC()
	want := []log.Record{
		{Offset: 0, Time: when, Value: []byte("no key"), Headers: []log.Header{{"h", nil}, {"h", []byte{}}}},
		{Offset: 1, Time: when, Key: []byte{}, Value: []byte{}},
		{Offset: 2, Time: when, Key: []byte("tombstone")},
	}
	l := open(t, dir, map[string]string{"compression.type": "zstd"})
	last, err := l.Append(want...)
	require.NoError(t, err)
	require.EqualValues(t, 2, last)
	require.NoError(t, l.Close())
	_, err = l.Append(want...)
	require.ErrorIs(t, err, log.ErrClosed)

	var got []log.Record
	for r, err := range open(t, dir, nil).Read(0) {
		require.NoError(t, err)
		got = append(got, r)
	}
	require.Equal(t, want, got)
}

func TestMaintainExpiresSegmentsAndOffsetsGoOn(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, map[string]string{"retention.ms": "1h"})
	_, err := l.Append(log.Record{Time: time.Now().Add(-2 * time.Hour), Value: []byte("old")})
	require.NoError(t, err)
	require.NoError(t, l.Maintain())
	start, end, err := l.Offsets()
	require.NoError(t, err)
	require.Equal(t, []int64{1, 1}, []int64{start, end})
	require.NoFileExists(t, filepath.Join(dir, "00000000000000000000.log"))
	var last error
	for _, last = range l.Read(0) {
		continue
	}
	require.ErrorIs(t, last, log.ErrGap)
}

func TestCompactOnlyPolicyExpiresNothingHoweverItIsSpelled(t *testing.T) {
	for _, policy := range []string{"cleanup.policy", "Cleanup.Policy", " cleanup.policy "} {
		l := open(t, t.TempDir(), map[string]string{policy: "compact", "retention.ms": "1h"})
		_, err := l.Append(log.Record{Time: time.Now().Add(-2 * time.Hour), Key: []byte("k"), Value: []byte("old")})
		require.NoError(t, err)
		require.NoError(t, l.Maintain())
		start, _, err := l.Offsets()
		require.NoError(t, err)
		require.Zero(t, start, "%q", policy)
	}
}

func TestBadUseIsRefused(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, map[string]string{"segment.bytes": "1KiB"})
	_, err := log.Open(dir, nil)
	require.ErrorIs(t, err, log.ErrLocked)
	_, err = l.Append()
	require.ErrorIs(t, err, log.ErrInvalid)
	_, err = l.Append(log.Record{Time: time.Now().Add(2 * time.Hour)})
	require.ErrorIs(t, err, log.ErrInvalid)
	_, err = l.Append(log.Record{Value: make([]byte, 1024)})
	require.ErrorIs(t, err, log.ErrTooLarge)
	require.ErrorIs(t, l.TrimBefore(1), log.ErrInvalid)
	_, err = log.Open(t.TempDir(), map[string]string{"segment.byte": "1"})
	require.ErrorIs(t, err, log.ErrInvalid)

	foreign := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(foreign, "00000000000000000000.log"), []byte("theirs"), 0o600))
	_, err = log.Open(foreign, nil)
	require.ErrorIs(t, err, log.ErrInvalid)
}
