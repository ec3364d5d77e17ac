package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/settings"
)

// topicConfig keeps a replica's settings equal to its topic's. The topic's are the real ones: a change
// goes there first, and is stored here once the leader reports it.
type topicConfig struct {
	*core
	// mu is held from reading the topic's settings until they are stored, so that an older reading
	// cannot replace a newer one.
	mu sync.Mutex
}

// refresh is one attempt at giving the replica the topic's settings.
func (c *topicConfig) refresh(ctx context.Context) error {
	locked := c.mu.TryLock()
	if !locked {
		return nil // Whoever has the lock is about to store them.
	}
	defer c.mu.Unlock()
	leader, err := c.leader.locate(ctx)
	if err != nil {
		return err
	}
	s, err := c.leader.settings(ctx)
	if err != nil {
		return err
	}
	meta, err := c.feed.Meta()
	if err == nil && meta.Replica.Partitions != leader.partitions {
		err = c.feed.SetPartitions(leader.partitions)
	}
	if err != nil || sameTopic(meta.Settings, s) {
		return err
	}
	return c.feed.SetSettings(s)
}

// set changes the topic, for everyone.
func (c *topicConfig) set(s settings.Settings) error {
	if err := errors.Join(c.cluster.writable(), checkSupported(s)); err != nil {
		return err
	}
	if expires(&s) {
		if err := c.checkNoCursors(); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.cluster.retry(c.life, func(ctx context.Context) error {
		if err := c.leader.checkTopic(ctx); err != nil { // These requests go by name.
			return err
		}
		now, err := c.leader.settings(ctx)
		if err != nil || sameTopic(now, s) {
			return err
		}
		if err := c.leader.alter(ctx, changes(now, s)); err != nil {
			return fmt.Errorf("configuring topic %s: %w", c.key.Name, err)
		}
		return errors.New("the partition's leader has yet to take the new settings")
	})
	if err != nil {
		return err
	}
	return c.feed.SetSettings(s)
}

func (c *topicConfig) checkNoCursors() error {
	if _, err := c.reachEnd(c.life, readCommitted); err != nil {
		return err
	}
	cursors, err := c.feed.CursorsBelow(c.feed.States().Last().End)
	if len(cursors) > 0 {
		return fmt.Errorf("%w: table %s holds cursors, which Kafka's retention would expire; keep projections in a table without one",
			errors.ErrUnsupported, c.key)
	}
	return err
}

// settings asks the leader, as it is the one that enforces them.
func (l *leaderClient) settings(ctx context.Context) (s settings.Settings, err error) {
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

func (l *leaderClient) alter(ctx context.Context, properties map[string]string) error {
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
