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
	"github.com/foldlog/foldlog/internal/format/settings"
)

// refresh is one attempt at giving the replica the topic's settings.
func (r *Replica) refresh(ctx context.Context) error {
	if !r.configuring.TryLock() {
		return nil // Whoever has it is about to.
	}
	defer r.configuring.Unlock()
	leader, err := r.link.locate(ctx)
	if err != nil {
		return err
	}
	s, err := r.link.settings(ctx)
	if err != nil {
		return err
	}
	meta, err := r.feed.Meta()
	if err == nil && meta.Replica.Partitions != leader.partitions {
		err = r.feed.SetPartitions(leader.partitions)
	}
	if err != nil || sameTopic(meta.Settings, s) {
		return err
	}
	return r.feed.SetSettings(s)
}

// Configure implements table.Remote.
func (r *Replica) Configure(s settings.Settings) error {
	if err := errors.Join(r.cluster.writable(), checkSupported(s)); err != nil {
		return err
	}
	if expires(&s) {
		if err := r.checkNoCursors(); err != nil {
			return err
		}
	}
	r.configuring.Lock()
	defer r.configuring.Unlock()
	err := r.cluster.persist(r.life, func(ctx context.Context) error {
		if _, err := r.link.locate(ctx); err != nil { // It checks the topic's id, as these requests cannot.
			return err
		}
		now, err := r.link.settings(ctx)
		if err != nil || sameTopic(now, s) {
			return err
		}
		if err := r.link.alter(ctx, changes(now, s)); err != nil {
			return fmt.Errorf("configuring topic %s: %w", r.link.key.Name, err)
		}
		return errors.New("the partition's leader has yet to take the new settings")
	})
	if err != nil {
		return err
	}
	return r.feed.SetSettings(s)
}

func (r *Replica) checkNoCursors() error {
	if _, err := r.reach(r.life, readCommitted); err != nil {
		return err
	}
	cursors, err := r.feed.CursorsBelow(r.states.Last().End)
	if len(cursors) > 0 {
		return fmt.Errorf("%w: table %s holds cursors, which Kafka's retention would expire; keep projections in a table without one",
			errors.ErrUnsupported, r.link.key)
	}
	return err
}

// TrimBefore implements table.Remote.
func (r *Replica) TrimBefore(ctx context.Context, offset int64) error {
	if err := r.cluster.writable(); err != nil {
		return err
	}
	if _, err := r.reach(ctx, readCommitted); err != nil {
		return err
	}
	now := r.states.Last()
	if err := table.CheckTrim(now, offset); err != nil || offset <= now.Start() {
		return err
	}
	if err := r.carryCursors(ctx, offset); err != nil {
		return err
	}
	err := r.cluster.persist(ctx, func(ctx context.Context) error { return r.link.deleteRecords(ctx, offset) })
	if errors.Is(err, kerr.PolicyViolation) {
		return fmt.Errorf("%w: Kafka does not trim topic %s, whose cleanup.policy is only compact; "+
			"set it to compact,delete with retention.ms=-1", errors.ErrUnsupported, r.link.key.Name)
	}
	if err != nil {
		return err
	}
	return r.await(ctx, func(s standing) bool { return s.start >= offset })
}

// carryCursors writes again the cursors that a trim would take.
func (r *Replica) carryCursors(ctx context.Context, offset int64) error {
	cursors, err := r.feed.CursorsBelow(offset)
	if len(cursors) > 0 && !r.Claimed() {
		return fmt.Errorf("%w: table %s has cursors below offset %d, which only its writer can carry past a trim; claim it first",
			errors.ErrUnsupported, r.link.key, offset)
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

// settings asks the leader, as it is the one that enforces them.
func (l *link) settings(ctx context.Context) (s settings.Settings, err error) {
	err = l.toLeader(ctx, func(leader *route) error {
		req := kmsg.NewPtrDescribeConfigsRequest()
		req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: l.key.Name}}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		answer, err := sole(resp.Resources)
		if err != nil {
			return err
		}
		properties := map[string]string{}
		for _, p := range answer.Configs {
			if p.Value != nil {
				properties[p.Name] = *p.Value
			}
		}
		s = fromProperties(properties)
		return refusal(answer.ErrorCode, answer.ErrorMessage)
	})
	return s, err
}

func (l *link) alter(ctx context.Context, properties map[string]string) error {
	return l.toLeader(ctx, func(leader *route) error {
		topic := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: l.key.Name}
		for name, value := range properties {
			topic.Configs = append(topic.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
		}
		req := kmsg.NewPtrIncrementalAlterConfigsRequest()
		req.Resources = append(req.Resources, topic)
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		answer, err := sole(resp.Resources)
		if err != nil {
			return err
		}
		return refusal(answer.ErrorCode, answer.ErrorMessage)
	})
}

func (l *link) deleteRecords(ctx context.Context, before int64) error {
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
