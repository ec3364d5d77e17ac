package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// Topics implements manager.Cluster. It leaves out Kafka's own.
func (c *Cluster) Topics() (keys []manifest.Key, err error) {
	var v metadata
	err = c.retry(c.life, func(ctx context.Context) (err error) {
		v, err = c.metadata(ctx, c.client, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, t := range v.Topics {
		if t.Topic != nil && !t.IsInternal {
			for n := range t.Partitions {
				keys = append(keys, manifest.Key{Name: *t.Topic, Partition: n})
			}
		}
	}
	slices.SortStableFunc(keys, func(a, b manifest.Key) int { return cmp.Compare(a.Name, b.Name) })
	return keys, nil
}

// find returns a topic, or nil if there is none. held, unless it is zero, is the id that it must have.
func (c *Cluster) find(name string, held [16]byte) (v metadata, t *kmsg.MetadataResponseTopic, err error) {
	err = c.retry(c.life, func(ctx context.Context) (err error) {
		v, err = c.metadata(ctx, c.client, []string{name})
		if err == nil {
			t, err = c.topic(v, name, held)
		}
		return err
	})
	return v, t, err
}

// Partitions implements manager.Cluster.
func (c *Cluster) Partitions(name string) (int, error) {
	_, t, err := c.find(name, [16]byte{})
	switch {
	case t != nil:
		return len(t.Partitions), nil
	case c.opts.Store.ReadOnly:
		return 0, err
	}
	return c.opts.Partitions, err
}

// Describe implements manager.Cluster.
func (c *Cluster) Describe(key manifest.Key, meta *logmeta.Meta, create bool) error {
	held := meta.Replica.TopicID
	if err := checkSupported(meta.Settings); err != nil {
		return err
	}
	v, t, err := c.find(key.Name, held)
	switch {
	case err != nil:
		return err
	case t != nil:
	case held != [16]byte{}:
		_, err = c.heldTopic(v, key.Name, held)
		return err
	case !create || c.opts.Store.ReadOnly:
		return c.errNoTopic(key.Name)
	case key.Partition >= c.opts.Partitions:
		return fmt.Errorf("%w: topic %s would be created without a partition %d; create it with more, by Options.Partitions or Kafka's tools",
			errs.ErrInvalid, key.Name, key.Partition)
	default:
		t, err = c.create(key.Name, meta.Settings)
		if err != nil {
			return err
		}
	}
	if key.Partition >= len(t.Partitions) {
		return fmt.Errorf("%w: topic %s has no partition %d; use 0 to %d", errs.ErrNotFound, key.Name, key.Partition, len(t.Partitions)-1)
	}
	meta.Replica = logmeta.Replica{TopicID: t.TopicID, Partitions: len(t.Partitions), Fill: logmeta.Loading}
	meta.Lineage = logmeta.Lineage{{ID: lineageID(t.TopicID, key, noEpoch)}}
	return nil
}

func (c *Cluster) errNoTopic(name string) error {
	return fmt.Errorf("%w: there is no topic %s on %s", errs.ErrNotFound, name, c)
}

// create returns the new topic, or the one that another process has made meanwhile.
func (c *Cluster) create(name string, s settings.Settings) (t *kmsg.MetadataResponseTopic, err error) {
	var v metadata
	err = c.retry(c.life, func(ctx context.Context) (err error) {
		v, err = c.metadata(ctx, c.client, []string{name})
		if err != nil {
			return err
		}
		t, err = c.topic(v, name, [16]byte{})
		if t != nil || err != nil {
			return err
		}
		if err := c.requestTopic(ctx, v, name, s); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("creating topic %s: %w", name, err)
		}
		return fmt.Errorf("the new topic %s has yet to appear", name)
	})
	if err == nil {
		c.awaitAgreement(v, name, true)
	}
	return t, err
}

func (c *Cluster) requestTopic(ctx context.Context, v metadata, name string, s settings.Settings) error {
	const safeCopies = 3
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions = name, int32(c.opts.Partitions)
	topic.ReplicationFactor = int16(cmp.Or(c.opts.ReplicationFactor, min(safeCopies, len(v.Brokers))))
	properties := topicProperties(s)
	properties["message.timestamp.type"] = "CreateTime"
	properties["unclean.leader.election.enable"] = "false"
	if topic.ReplicationFactor >= safeCopies {
		properties["min.insync.replicas"] = "2"
	}
	for name, value := range properties {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, topic)
	resp, err := req.RequestWith(ctx, c.client.Broker(int(v.ControllerID)))
	if err != nil {
		return err
	}
	answer, err := sole(resp.Topics)
	if err != nil {
		return err
	}
	return refusal(answer.ErrorCode, answer.ErrorMessage)
}

// Drop implements manager.Cluster. It deletes by id, so a retry cannot take a topic's successor.
func (c *Cluster) Drop(name string, held logmeta.Replica) error {
	if err := c.writable(); err != nil {
		return err
	}
	v, t, err := c.find(name, held.TopicID)
	if err == nil && t == nil && held.IsZero() {
		err = c.errNoTopic(name)
	}
	if t == nil || err != nil {
		return err
	}
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.Topics = []kmsg.DeleteTopicsRequestTopic{{TopicID: t.TopicID}}
	err = c.retry(c.life, func(ctx context.Context) (err error) {
		v, err = c.metadata(ctx, c.client, []string{})
		if err != nil {
			return err
		}
		resp, err := req.RequestWith(ctx, c.client.Broker(int(v.ControllerID)))
		if err != nil {
			return err
		}
		answer, err := sole(resp.Topics)
		if err != nil || answer.ErrorCode == kerr.UnknownTopicID.Code {
			return err
		}
		return refusal(answer.ErrorCode, answer.ErrorMessage)
	})
	if err == nil {
		c.awaitAgreement(v, name, false)
	}
	return err
}
