package server

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// topicDefaults keep every record, as someone who names no cleanup.policy expects of a topic.
var topicDefaults = settings.Settings{KeepHistory: true}

// change runs edit on the current topics, with no other change beside it.
func (c *catalog) change(ctx context.Context, edit func(topics) error) error {
	if c.readOnly {
		return errReadOnly
	}
	c.changeMu.Lock()
	defer c.changeMu.Unlock()
	all, err := c.list()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	return edit(all)
}

// A layout is the partitions that a topic is to have.
type layout struct {
	name       string
	partitions int
	settings   settings.Settings
	dryRun     bool
}

// build needs changeMu. It makes the partitions that existing, which may be nil, lacks.
func (c *catalog) build(all topics, existing topic, l layout) error {
	total := l.partitions - len(existing)
	for _, t := range all {
		total += len(t)
	}
	switch {
	case l.partitions < 1 || l.partitions > maxTopicPartitions:
		return refuse(kerr.InvalidPartitions, "%d partitions; use 1 to %d", l.partitions, maxTopicPartitions)
	case total > maxStorePartitions:
		return refuse(kerr.PolicyViolation, "clients may not take the store past %d partitions; drop some tables", maxStorePartitions)
	case l.dryRun:
		return nil
	}
	for n := range l.partitions {
		if existing.has(n) {
			continue
		}
		if _, err := c.store.Partition(manifest.Key{Name: l.name, Partition: n}, &l.settings); err != nil {
			if existing == nil && n > 0 {
				err = errors.Join(err, c.store.Drop(l.name))
			}
			return err
		}
	}
	c.logger.Info("made a table's partitions", "table", l.name, "partitions", l.partitions, "cleanup.policy", l.settings.Properties()["cleanup.policy"])
	return nil
}

// create returns the new topic, or nil after a dry run. If the topic exists, it comes with the error.
func (c *catalog) create(ctx context.Context, l layout) (t topic, err error) {
	err = c.change(ctx, func(all topics) error {
		t, _ = all.named(l.name)
		if t != nil {
			return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", l.name)
		}
		if err := checkName(l.name); err != nil {
			return err
		}
		if err := c.build(all, nil, l); err != nil || l.dryRun {
			return err
		}
		all, err := c.list()
		if err == nil {
			t, err = all.named(l.name)
		}
		return err
	})
	return t, err
}

// ensure returns a topic, which it makes with the defaults if need be.
func (c *catalog) ensure(ctx context.Context, name string) (topic, error) {
	t, err := c.create(ctx, layout{name: name, partitions: 1, settings: topicDefaults})
	if t != nil {
		return t, nil
	}
	return nil, err
}

func (c *conn) createTopics(ctx context.Context, r *kmsg.CreateTopicsRequest) kmsg.Response {
	response := kmsg.NewPtrCreateTopicsResponse()
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	twice := repeated(r.Topics, name)
	for _, asked := range distinct(r.Topics, name) {
		answer := kmsg.NewCreateTopicsResponseTopic()
		var t topic
		l, err := layoutOf(asked)
		l.dryRun = r.ValidateOnly
		if twice[asked.Topic] {
			err = errNamedTwice
		}
		if err == nil {
			t, err = c.catalog.create(ctx, l)
		}
		answer.Topic = asked.Topic
		answer.ErrorCode, answer.ErrorMessage = c.explain(err)
		if err == nil {
			answer.NumPartitions, answer.ReplicationFactor = int32(l.partitions), 1
			for _, config := range describeSettings(l.settings) {
				answer.Configs = append(answer.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: config.Name, Value: config.Value, Source: int8(config.Source)})
			}
		}
		if err == nil && t != nil {
			answer.TopicID = t.id()
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func layoutOf(t kmsg.CreateTopicsRequestTopic) (l layout, err error) {
	const unset = -1
	l = layout{name: t.Topic, partitions: int(t.NumPartitions)}
	if t.NumPartitions == unset {
		l.partitions = max(len(t.ReplicaAssignment), 1)
	}
	if t.ReplicationFactor != unset && t.ReplicationFactor != 1 {
		return l, refuse(kerr.InvalidReplicationFactor, "foldlog is one node, so the replication factor must be 1, not %d", t.ReplicationFactor)
	}
	for _, a := range t.ReplicaAssignment {
		if !slices.Equal(a.Replicas, thisNode) || a.Partition < 0 || int(a.Partition) >= l.partitions {
			return l, errAssignment
		}
	}
	l.settings, err = settingsOf(t.Configs)
	return l, err
}

var errNamedTwice = refuse(kerr.InvalidRequest, "the request names it twice; name it once")

var errAssignment = refuse(kerr.InvalidReplicaAssignment, "foldlog is one node, whose id is %d; leave the assignment out", nodeID)

// createPartitions gives the new partitions the settings of the first.
func (c *conn) createPartitions(ctx context.Context, r *kmsg.CreatePartitionsRequest) kmsg.Response {
	response := kmsg.NewPtrCreatePartitionsResponse()
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	twice := repeated(r.Topics, name)
	for _, asked := range distinct(r.Topics, name) {
		err := c.catalog.change(ctx, func(all topics) error {
			if twice[asked.Topic] {
				return errNamedTwice
			}
			t, err := all.named(asked.Topic)
			if err != nil {
				return err
			}
			if int(asked.Count) < t.width() || int(asked.Count) == len(t) {
				return refuse(kerr.InvalidPartitions, "table %s has %d partitions; ask for more", t.name(), t.width())
			}
			for _, a := range asked.Assignment {
				if !slices.Equal(a.Replicas, thisNode) {
					return errAssignment
				}
			}
			s, err := c.catalog.settings(t)
			if err != nil {
				return err
			}
			return c.catalog.build(all, t, layout{t.name(), int(asked.Count), s, r.ValidateOnly})
		})
		answer := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		answer.ErrorCode, answer.ErrorMessage = c.explain(err)
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (c *conn) deleteTopics(ctx context.Context, r *kmsg.DeleteTopicsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteTopicsResponse()
	for _, name := range r.TopicNames {
		r.Topics = append(r.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	for _, asked := range r.Topics {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		answer.ErrorCode, answer.ErrorMessage = c.explain(c.catalog.change(ctx, func(all topics) error {
			t, err := all.find(asked.Topic, asked.TopicID)
			if err != nil {
				return err
			}
			answer.Topic, answer.TopicID = new(t.name()), t.id()
			return c.catalog.drop(t)
		}))
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (c *catalog) drop(t topic) error {
	if err := c.store.Drop(t.name()); err != nil {
		return err
	}
	for _, entry := range t {
		c.forget(entry.Key)
	}
	c.logger.Info("dropped a table", "table", t.name())
	return nil
}
