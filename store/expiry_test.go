package store_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func TestAMirrorThatHasCaughtUpGoesThroughTheTablesOwnStates(t *testing.T) {
	r := newRig(t, store.Config{SegmentBytes: 1024}, store.Options{})
	for i := range 10 {
		r.put(fmt.Sprint(i), "old")
	}
	var m replica
	next := pull(t, r.Subscribe(background, "", store.Oldest()))
	for e := next(); e.Kind != store.KindCaughtUp; e = next() {
		m.apply(e)
	}
	var states []map[string]string
	for i := range 8 {
		r.put(fmt.Sprint(9-i%3), fmt.Sprint(i, strings.Repeat("v", 400)))
		states = append(states, r.state())
		require.NoError(t, r.TrimBefore(background, int64(i+1)))
		states = append(states, r.state())
	}
	for i, want := range states {
		m.apply(next())
		require.Equal(t, want, m.values(), "event %d", i)
	}
}

func TestAViewOfATimeThatRetentionHasPassedIsAGap(t *testing.T) {
	for name, laterWrites := range map[string]int{"into an empty table": 0, "below later records": 2} {
		r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{})
		r.put("k", "old")
		then := r.now().Add(time.Second)
		r.roll()
		r.wait(2 * time.Hour)
		for range laterWrites {
			r.put("later", "v")
		}
		r.checkOnce()
		for range 2 {
			_, err := r.View(store.AtTime(then))
			require.ErrorIs(t, err, store.ErrGap, name)
			view, err := r.View(store.AtTime(r.now()))
			require.NoError(t, err, name)
			require.Equal(t, r.state(), valuesOf(t, view.Scan("")))
			require.NoError(t, view.Close())
			r.reopen()
		}
	}
}

func TestAViewOfATimeIsAGapWhereABackdatedRecordOutlastsWhatItNeeds(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true}, store.Options{})
	start := r.now()
	r.wait(time.Hour)
	r.putAt("k", "needed", start.Add(time.Minute))
	r.putAt("k", "later", start.Add(3*time.Minute))
	r.putAt("backdated", "v", start)
	require.NoError(t, r.TrimBefore(background, 2))
	_, err := r.View(store.AtTime(start.Add(2 * time.Minute)))
	require.ErrorIs(t, err, store.ErrGap)
}

func TestARecordThatIsPastRetentionAlreadyIsAcknowledgedLoggedOnceAndExpired(t *testing.T) {
	var logged bytes.Buffer
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{Logger: hclog.New(&hclog.LoggerOptions{Output: &logged})})
	for _, key := range []string{"a", "b"} {
		r.putAt(key, "v", r.now().Add(-2*time.Hour))
	}
	require.Len(t, r.state(), 2)
	r.checkOnce()
	require.Empty(t, r.state())
	require.NoError(t, r.db.Close())
	require.Equal(t, 1, strings.Count(logged.String(), "already past the table's retention"))
}

func TestAtTimeFindsTheNextWriteOnlyIfItIsTruncatedToMilliseconds(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.wait(300 * time.Microsecond)
	before := r.now()
	r.put("k", "v")
	for from, want := range map[time.Time]int{before: 0, before.Truncate(time.Millisecond): 1} {
		m := replica{next: store.AtTime(from)}
		require.NoError(t, m.catchUp(r.Table))
		require.Len(t, m.values(), want)
	}
}
