package cluster_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

func putIfAt(t *testing.T, m *machine, key string, offset int64, value string) error {
	var b store.Batch
	b.Expect(key, offset)
	b.Put(key, []byte(value))
	_, err := m.Write(t.Context(), &b)
	return err
}

func isAbort(req kmsg.Request) bool { return !req.(*kmsg.EndTxnRequest).Commit }

func TestRecordThatLandsBeforeTheBatchAbortsOnlyAWriteThatExpectsItsKey(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		offset := m.put(t, "k", "1")
		aborts := f.count(kmsg.EndTxn, isAbort)

		f.before(kmsg.AddPartitionsToTxn, func() { f.produce("other", "x") })
		require.NoError(t, putIfAt(t, m, "k", offset, "2"))
		assert.Zero(t, aborts.Hits())

		now, err := m.Get("k")
		require.NoError(t, err)
		f.before(kmsg.AddPartitionsToTxn, func() { f.produce("k", "theirs") })
		require.ErrorIs(t, putIfAt(t, m, "k", now.Offset, "lost"), store.ErrConflict)
		assert.Equal(t, 1, aborts.Hits())

		m.put(t, "last", "3")
		assert.Equal(t, []string{"k=theirs", "last=3", "other=x"}, f.newMachine().pairs(t))
	})
}

func TestConflictWithALaggingReplicaIsCheckedAgain(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		m.put(t, "k", "1")
		synctest.Wait()
		theirs := f.PartitionInfo(topic, 0).HighWatermark
		m.setCut(true)
		f.produce("k", "theirs")
		time.AfterFunc(time.Second, func() { m.setCut(false) })
		require.Equal(t, []string{"k=1"}, m.pairs(t))
		require.NoError(t, putIfAt(t, m, "k", theirs, "2"))
		assert.Equal(t, []string{"k=2"}, m.pairs(t))
	})
}

func TestQueuedWritesShareOneTransaction(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		m.put(t, "a", "0")
		produced := f.count(kmsg.Produce, nil)
		f.before(kmsg.AddPartitionsToTxn, func() { time.Sleep(time.Second) })
		outcomes := []<-chan error{m.startPut(t, "a", "1"), m.startPut(t, "b", "1"), m.startPut(t, "b", "2"), m.startPut(t, "c", "1")}
		for _, outcome := range outcomes {
			require.NoError(t, <-outcome)
		}
		assert.Equal(t, 2, produced.Hits())
		assert.Equal(t, []string{"a=1", "b=2", "c=1"}, m.pairs(t))
	})
}

func TestClaimFencesAWriterAtEveryStepOfItsCommit(t *testing.T) {
	for _, step := range []kmsg.Key{kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.EndTxn} {
		t.Run(step.Name(), func(t *testing.T) {
			underBothProtocols(t, func(t *testing.T, f *fake) {
				first, second := f.newMachine(), f.newMachine()
				first.put(t, "k", "1")
				f.before(step, func() { assert.NoError(t, kafka.Claim(t.Context(), second.Table)) })
				// Unlike a broker, the fake would renew an epoch that a rival has replaced.
				f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ProducerFenced, Count: -1, When: func(req kmsg.Request) bool {
					return req.(*kmsg.InitProducerIDRequest).ProducerID >= 0
				}})
				for range 2 {
					_, err := first.Put(t.Context(), "k", []byte("lost"))
					require.ErrorIs(t, err, kafka.ErrFenced)
				}
				second.put(t, "l", "2")

				require.NoError(t, kafka.Claim(t.Context(), first.Table))
				assert.Equal(t, []string{"k=1", "l=2"}, first.pairs(t))
				first.put(t, "m", "3")
			})
		})
	}
}

func TestRivalUnderAnotherIDFencesThroughTheLog(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		first, rival := f.newMachine(), f.open(t.TempDir(), kafka.Options{WriterPrefix: "other/"}, nil)
		first.put(t, "k", "1")
		f.before(kmsg.AddPartitionsToTxn, func() { rival.put(t, "l", "2") })
		_, err := first.Put(t.Context(), "k", []byte("lost"))
		require.ErrorIs(t, err, kafka.ErrFenced)
		assert.Equal(t, []string{"k=1", "l=2"}, rival.caughtUp(t))
	})
}

func TestLostAnswerWritesOnce(t *testing.T) {
	for _, step := range []kmsg.Key{kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.EndTxn} {
		t.Run(step.Name(), func(t *testing.T) {
			underBothProtocols(t, func(t *testing.T, f *fake) {
				m := f.newMachine()
				m.loseAnswerTo(step)
				outcome := m.startPut(t, "k", "1")
				require.Empty(t, outcome)
				m.setCut(false)
				require.NoError(t, <-outcome)
				m.put(t, "k", "2")
				var values []string
				for r, err := range m.History("k", 0) {
					require.NoError(t, err)
					values = append(values, string(r.Value))
				}
				assert.Equal(t, []string{"1", "2"}, values)
			})
		})
	}
}

func TestLogDecidesACommitThatTheCoordinatorLaterRefuses(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, f *fake) {
		first, second := f.newMachine(), f.newMachine()
		first.loseAnswerTo(kmsg.EndTxn)
		outcome := first.startPut(t, "k", "1")
		second.put(t, "l", "2")
		first.setCut(false)
		require.NoError(t, <-outcome)
		_, err := first.Put(t.Context(), "k", []byte("lost"))
		require.ErrorIs(t, err, kafka.ErrFenced)
		assert.Equal(t, []string{"k=1", "l=2"}, second.caughtUp(t))
	})
}

func TestOnlyAnUnansweredCommitHasAnUnknownOutcome(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		m.loseAnswerTo(kmsg.Produce)
		err := <-m.startPut(t, "staged", "1")
		require.ErrorContains(t, err, "the network is cut")
		require.NotErrorIs(t, err, store.ErrOutcomeUnknown)

		require.NoError(t, m.store.Close())
		m = f.open(m.dir, kafka.Options{}, nil)
		m.loseAnswerTo(kmsg.EndTxn)
		require.ErrorIs(t, <-m.startPut(t, "committed", "2"), store.ErrOutcomeUnknown)

		m.setCut(false)
		m.put(t, "next", "3")
		assert.Equal(t, []string{"committed=2", "next=3"}, m.pairs(t))
	})
}

func TestWritesQueuedBehindAnOutageFailWithinOneTimeout(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		m.put(t, "k", "1")
		m.setCut(true)
		began := time.Now()
		for _, outcome := range []<-chan error{m.startPut(t, "k", "2"), m.startPut(t, "k", "3")} {
			assert.ErrorContains(t, <-outcome, "timed out")
		}
		assert.LessOrEqual(t, time.Since(began), time.Minute)
	})
}

func TestBrokenTransactionIsTriedAgainButNotForever(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		f.refuse(kmsg.Produce, kerr.TransactionAbortable, 5)
		m.put(t, "k", "1")

		refusals := f.refuse(kmsg.Produce, kerr.TransactionAbortable, -1)
		_, err := m.Put(t.Context(), "k", []byte("lost"))
		require.ErrorContains(t, err, "again and again")
		assert.Equal(t, 6, refusals.Hits())
		refusals.Remove()
		m.put(t, "l", "2")
		assert.Equal(t, []string{"k=1", "l=2"}, m.pairs(t))
	})
}

func TestExpiredTransactionIsNotTakenForALostClaim(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, f *fake) {
		m := f.open(t.TempDir(), kafka.Options{Timeout: 8 * time.Second}, nil)
		m.put(t, "k", "1")
		produced := f.count(kmsg.Produce, nil)
		f.before(kmsg.EndTxn, func() { time.Sleep(4 * time.Second) })
		m.put(t, "k", "2")
		assert.Equal(t, 2, produced.Hits())
		assert.Equal(t, []string{"k=2"}, m.pairs(t))
	})
}

func TestRequestsFollowTheClustersTransactionVersion(t *testing.T) {
	for level, wantNew := range []bool{false, false, true} {
		withFake(t, func(t *testing.T, f *fake) {
			f.setTransactionVersion(int16(level))
			produces := f.count(kmsg.Produce, func(req kmsg.Request) bool {
				return req.GetVersion() >= 12 == wantNew && req.(*kmsg.ProduceRequest).Acks == -1
			})
			ends := f.count(kmsg.EndTxn, func(req kmsg.Request) bool { return req.GetVersion() >= 5 == wantNew })
			m := f.newMachine()
			m.put(t, "k", "1")
			m.put(t, "k", "2")
			assert.Equal(t, []int{2, 2}, []int{produces.Hits(), ends.Hits()}, "at transaction.version %d", level)
		})
	}
}

// A copy of the unanswered request could otherwise commit the next transaction before it is checked.
func TestTransactionAfterAnUnansweredCommitHasANewEpoch(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		var epochs []int16
		f.count(kmsg.EndTxn, func(req kmsg.Request) bool {
			epochs = append(epochs, req.(*kmsg.EndTxnRequest).ProducerEpoch)
			return false
		})
		m.loseAnswerTo(kmsg.EndTxn)
		outcome := m.startPut(t, "k", "1")
		m.setCut(false)
		require.NoError(t, <-outcome)
		m.put(t, "k", "2")
		synctest.Wait()
		assert.Greater(t, epochs[len(epochs)-1], epochs[0])
	})
}

// The old protocol names the topic in a Produce, and the fetcher may not have noticed the change yet.
func TestBatchThatLandsBelowTheReplicasEndIsNotCommitted(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		f.setTransactionVersion(1)
		m := f.newMachine()
		m.put(t, "old", "1")
		f.before(kmsg.Fetch, func() { time.Sleep(5 * time.Second) })
		time.Sleep(time.Second)
		require.NoError(t, f.DeleteTopic(topic))
		require.NoError(t, f.CreateTopic(topic, 1, nil))
		f.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			resp := req.ResponseKind().(*kmsg.ProduceResponse) // A broker takes any sequence from a producer that is new to it.
			resp.Topics = []kmsg.ProduceResponseTopic{{Topic: topic, Partitions: []kmsg.ProduceResponseTopicPartition{{BaseOffset: 0}}}}
			return resp, nil, true
		})
		aborts := f.count(kmsg.EndTxn, isAbort)
		_, err := m.Put(t.Context(), "stray", nil)
		require.ErrorContains(t, err, "nothing was written")
		assert.Equal(t, 1, aborts.Hits())
	})
}

func TestLongestRetentionMeansNone(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.open(t.TempDir(), kafka.Options{}, &store.Config{RetentionTime: time.Hour})
		require.NoError(t, m.Configure(store.Config{RetentionTime: math.MaxInt64}))
		assert.Equal(t, "-1", *f.TopicInfo(topic).Configs["retention.ms"])
		f.open(t.TempDir(), kafka.Options{}, &store.Config{RetentionTime: math.MaxInt64}).put(t, "k", "1")
	})
}
