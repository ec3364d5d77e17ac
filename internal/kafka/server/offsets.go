package server

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// The times that stand for something else in a ListOffsets request.
const (
	askLatest         = -1
	askEarliest       = -2
	askMaxTime        = -3
	askEarliestLocal  = -4
	askLatestTiered   = -5
	askEarliestUpload = -6
)

// A mark is a record's offset and time.
type mark struct{ offset, time int64 }

var noMark = mark{-1, noTime}

func (c *conn) listOffsets(ctx context.Context, r *kmsg.ListOffsetsRequest) kmsg.Response {
	response := kmsg.NewPtrListOffsetsResponse()
	for _, t := range r.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			found, err := c.lookUp(ctx, t.Topic, p.Partition, p.Timestamp)
			if err != nil {
				found = noMark
			}
			answer.Partitions = append(answer.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: c.code(err), Timestamp: found.time, Offset: found.offset, LeaderEpoch: noEpoch,
			})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (c *conn) lookUp(ctx context.Context, topic string, n int32, ask int64) (found mark, err error) {
	if err := c.mayRead(topic); err != nil {
		return noMark, err
	}
	_, state, err := c.catalog.pin(topic, n)
	if err != nil {
		return noMark, err
	}
	defer state.Release()
	switch ask {
	case askLatest:
		return mark{state.End, noTime}, nil
	case askEarliest, askEarliestLocal:
		return mark{state.Start(), noTime}, nil
	case askLatestTiered, askEarliestUpload:
		return noMark, nil
	}
	err = c.searches.with(func(*struct{}) (err error) {
		if err = ctx.Err(); err != nil {
			return err
		}
		if ask == askMaxTime {
			found, err = newest(state)
		} else {
			found, err = firstSince(state, ask)
		}
		return err
	})
	return found, err
}

// eachVisible calls visit on the records from offset from up to end that clients see, until it returns false.
func eachVisible(state *state.State, from, end int64, visit func(mark) bool) error {
	var failure error
	err := partition.Extent{SegmentSet: state.Set, End: min(end, state.End)}.Each(from, func(r *partition.Reader) bool {
		var ok bool
		ok, failure = state.Visible(&r.Record)
		if !ok || failure != nil {
			return failure == nil
		}
		return visit(mark{r.Offset, r.Time})
	})
	return cmp.Or(err, failure)
}

// firstSince finds the first record whose time is ms or later.
func firstSince(state *state.State, ms int64) (mark, error) {
	from, err := state.Log().OffsetAt(ms)
	if err != nil {
		return noMark, err
	}
	found := noMark
	err = eachVisible(state, from, state.End, func(m mark) bool {
		if m.time >= ms {
			found = m
		}
		return found == noMark
	})
	return found, err
}

// newest finds the first record that has the largest time.
func newest(state *state.State) (mark, error) {
	summaries := slices.DeleteFunc(state.Set.Summaries(), func(s segment.Summary) bool { return s.Size == 0 })
	if len(summaries) == 0 {
		return noMark, nil
	}
	slices.SortFunc(summaries, func(a, b segment.Summary) int { return cmp.Compare(b.MaxTime, a.MaxTime) })
	if found, err := firstSince(state, summaries[0].MaxTime); found != noMark || err != nil {
		return found, err
	}
	// The largest time is a hidden record's, so the indexes cannot help.
	best := mark{-1, math.MinInt64}
	for _, s := range summaries {
		if s.MaxTime < best.time {
			break
		}
		err := eachVisible(state, s.Base, s.End, func(m mark) bool {
			if m.time > best.time || m.time == best.time && m.offset < best.offset {
				best = m
			}
			return true
		})
		if err != nil {
			return noMark, err
		}
	}
	if best.offset < 0 {
		return noMark, nil
	}
	return best, nil
}
