package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// TrimBefore implements table.Remote.
func (r *Replica) TrimBefore(ctx context.Context, offset int64) error {
	if err := r.cluster.writable(); err != nil {
		return err
	}
	if _, err := r.reachEnd(ctx, readCommitted); err != nil {
		return err
	}
	now := r.feed.States().Last()
	if err := table.CheckTrim(now, offset); err != nil || offset <= now.Start() {
		return err
	}
	if err := r.carryCursors(ctx, offset); err != nil {
		return err
	}
	err := r.cluster.retry(ctx, func(ctx context.Context) error { return r.leader.deleteRecords(ctx, offset) })
	if errors.Is(err, kerr.PolicyViolation) {
		return fmt.Errorf("%w: Kafka does not trim topic %s, whose cleanup.policy is only compact; "+
			"set it to compact,delete with retention.ms=-1", errors.ErrUnsupported, r.key.Name)
	}
	if err != nil {
		return err
	}
	return r.progress.awaitStart(ctx, offset)
}

// carryCursors writes again the cursors that a trim would take.
func (r *Replica) carryCursors(ctx context.Context, offset int64) error {
	cursors, err := r.feed.CursorsBelow(offset)
	if len(cursors) > 0 && !r.Claimed() {
		return fmt.Errorf("%w: table %s has cursors below offset %d, which only its writer can carry past a trim; claim it first",
			errors.ErrUnsupported, r.key, offset)
	}
	for i := 0; i < len(cursors) && err == nil; i++ {
		c := &cursors[i]
		w := commit.Write{Expect: []commit.Expectation{{Key: string(c.Key), ByValue: true, Value: c.Value}}}
		w.Batch, err = batch.Of(c)
		if err == nil {
			err = r.feed.Write(ctx, &w)
		}
		if errors.Is(err, errs.ErrConflict) {
			err = nil // It has moved, and so is above the trim.
		}
	}
	return err
}

func (l *leaderClient) deleteRecords(ctx context.Context, before int64) error {
	return l.toLeader(ctx, func(leader *route) error {
		req := kmsg.NewPtrDeleteRecordsRequest()
		req.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: l.key.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{
			{Partition: int32(l.key.Partition), Offset: before},
		}}}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		p, err := solePartition(resp.Topics, func(t *kmsg.DeleteRecordsResponseTopic) []kmsg.DeleteRecordsResponseTopicPartition {
			return t.Partitions
		})
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(p.ErrorCode)
	})
}
