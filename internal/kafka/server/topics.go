package server

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// change runs edit on the current topics if the client may change the named one, with no other
// client's change beside it.
func (c *conn) change(ctx context.Context, name string, edit func(topics) error) error {
	if err := c.mayWrite(name); err != nil {
		return err
	}
	c.catalog.changeMu.Lock()
	defer c.catalog.changeMu.Unlock()
	all, err := c.catalog.topics()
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
	stated     configs
	dryRun     bool
}

// build needs changeMu. It makes the partitions that existing, which may be nil, lacks. They come in
// one commit, since a producer that saw only some would put keys in the wrong ones.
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
	var missing []int
	for n := range l.partitions {
		if !existing.has(n) {
			missing = append(missing, n)
		}
	}
	if err := c.store.Create(l.name, missing, l.settings, l.stated); errors.Is(err, errs.ErrConflict) {
		return errExists(l.name) // The program that has the store came first.
	} else if err != nil {
		return err
	}
	c.logger.Info("made a table's partitions", "table", l.name, "partitions", l.partitions, "cleanup.policy", l.settings.Properties()["cleanup.policy"])
	return nil
}

// errExists has a broker's words, which some clients look for.
func errExists(name string) error {
	return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
}

// create returns the new topic, or nil after a dry run.
func (c *conn) create(ctx context.Context, l layout) (t topic, err error) {
	err = c.change(ctx, l.name, func(all topics) error {
		if existing, _ := all.named(l.name); existing != nil {
			return errExists(l.name)
		}
		if err := checkName(l.name); err != nil {
			return err
		}
		if err := c.catalog.build(all, nil, l); err != nil || l.dryRun {
			return err
		}
		t, err = c.catalog.topic(l.name)
		return err
	})
	return t, err
}

func (c *catalog) topic(name string) (topic, error) {
	all, err := c.topics()
	if err != nil {
		return nil, err
	}
	return all.named(name)
}

// ensure returns a topic, which it makes with the defaults if need be.
func (c *conn) ensure(ctx context.Context, name string) (topic, error) {
	t, err := c.create(ctx, layout{name: name, partitions: 1, settings: topicDefaults})
	if c.code(err) == kerr.TopicAlreadyExists.Code {
		return c.catalog.topic(name)
	}
	return t, err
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
			t, err = c.create(ctx, l)
		}
		answer.Topic = asked.Topic
		answer.ErrorCode, answer.ErrorMessage = c.explain(err)
		if err == nil {
			answer.NumPartitions, answer.ReplicationFactor = int32(l.partitions), 1
			for _, config := range l.stated.describe() {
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
	l = layout{name: t.Topic, partitions: int(t.NumPartitions), stated: configs{}}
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
	for _, config := range t.Configs {
		if err := l.stated.set(config.Name, config.Value); err != nil {
			return l, err
		}
	}
	l.settings, err = l.stated.settings()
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
		err := c.change(ctx, asked.Topic, func(all topics) error {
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
			cs, s, err := c.catalog.configs(t)
			if err != nil {
				return err
			}
			return c.catalog.build(all, t, layout{t.name(), int(asked.Count), s, cs, r.ValidateOnly})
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
	visible, listErr := c.topics()
	for _, asked := range r.Topics {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		t, err := c.find(visible, asked.Topic, asked.TopicID)
		if c.opts.ReadOnly {
			err = errReadOnly
		}
		if err = cmp.Or(listErr, err); err == nil {
			answer.Topic, answer.TopicID = new(t.name()), t.id()
			err = c.change(ctx, t.name(), func(all topics) error { return c.catalog.drop(all, t) })
		}
		answer.ErrorCode, answer.ErrorMessage = c.explain(err)
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// drop spares a table that has taken the name of t since that was looked up.
func (c *catalog) drop(all topics, t topic) error {
	if now, err := all.named(t.name()); err != nil || now.id() != t.id() {
		return refuse(kerr.UnknownTopicOrPartition, "table %s has been dropped already", t.name())
	}
	if err := c.store.Drop(t.name()); err != nil {
		return err
	}
	for _, entry := range t {
		c.forget(entry.Key)
	}
	c.logger.Info("dropped a table", "table", t.name())
	return nil
}
