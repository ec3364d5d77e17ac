package server

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// A resource is what a request about settings names.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// An alteration is the changes to one resource's settings.
type alteration struct {
	resource
	changes []kmsg.IncrementalAlterConfigsRequestResourceConfig
	replace bool // Whatever the changes do not name goes back to its default.
}

func (c *conn) alterConfigs(ctx context.Context, r *kmsg.AlterConfigsRequest) kmsg.Response {
	var asked []alteration
	for _, each := range r.Resources {
		a := alteration{resource: resource{each.ResourceType, each.ResourceName}, replace: true}
		for _, config := range each.Configs {
			a.changes = append(a.changes, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: config.Name, Value: config.Value})
		}
		asked = append(asked, a)
	}
	response := kmsg.NewPtrAlterConfigsResponse()
	for _, answer := range c.alterAll(ctx, asked, r.ValidateOnly) {
		response.Resources = append(response.Resources, kmsg.AlterConfigsResponseResource(answer))
	}
	return response
}

func (c *conn) incrementalAlterConfigs(ctx context.Context, r *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	var asked []alteration
	for _, each := range r.Resources {
		asked = append(asked, alteration{resource: resource{each.ResourceType, each.ResourceName}, changes: each.Configs})
	}
	return &kmsg.IncrementalAlterConfigsResponse{Resources: c.alterAll(ctx, asked, r.ValidateOnly)}
}

func (c *conn) alterAll(ctx context.Context, asked []alteration, dryRun bool) (answers []kmsg.IncrementalAlterConfigsResponseResource) {
	identity := func(a alteration) resource { return a.resource }
	twice := repeated(asked, identity)
	for _, a := range distinct(asked, identity) {
		var err error
		switch {
		case twice[a.resource]:
			err = errNamedTwice
		case a.kind != kmsg.ConfigResourceTypeTopic:
			err = refuse(kerr.InvalidRequest, "only the settings of topics can be changed")
		default:
			err = c.change(ctx, a.name, func(all topics) error { return c.catalog.alter(all, a, dryRun) })
		}
		answer := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		answer.ErrorCode, answer.ErrorMessage = c.explain(err)
		answers = append(answers, answer)
	}
	return answers
}

// alter checks the outcome for every partition before it changes any. The first partition, whose
// settings are the ones described, changes last, so a change that a failure cut short does not show as done.
func (c *catalog) alter(all topics, a alteration, dryRun bool) error {
	t, err := all.named(a.name)
	if err != nil {
		return err
	}
	var steps []func() error
	for _, entry := range slices.Backward(t) {
		p, err := c.partition(entry.Name, int32(entry.Partition))
		if err != nil {
			return err
		}
		cs, err := a.applyTo(configsOf(p.States().Last().Set.Meta))
		if err != nil {
			return err
		}
		s, err := cs.settings()
		if err != nil {
			return err
		}
		steps = append(steps, func() error { return p.Configure(s) }, func() error { return p.SetStated(cs) })
	}
	if dryRun {
		return nil
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	c.logger.Info("changed a table's settings", "table", a.name)
	return nil
}

func (a alteration) applyTo(cs configs) (configs, error) {
	if a.replace {
		cs = configs{}
	}
	named := map[string]bool{}
	for _, change := range a.changes {
		if named[change.Name] {
			return nil, refuse(kerr.InvalidRequest, "the request names %.100s twice; name it once", change.Name)
		}
		named[change.Name] = true
		if err := cs.apply(change); err != nil {
			return nil, err
		}
	}
	return cs, nil
}

func (c *conn) deleteRecords(ctx context.Context, r *kmsg.DeleteRecordsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteRecordsResponse()
	for _, t := range r.Topics {
		answer := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			start, err := c.trim(ctx, t.Topic, p.Partition, p.Offset)
			answer.Partitions = append(answer.Partitions, kmsg.DeleteRecordsResponseTopicPartition{
				Partition: p.Partition, LowWatermark: start, ErrorCode: c.code(err),
			})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// trim returns the log's new start, or -1. Unlike TrimBefore it follows Kafka in sparing a table that
// is only compacted, since a client does not expect to take keys from the state.
func (c *conn) trim(ctx context.Context, topic string, n int32, offset int64) (int64, error) {
	const toTheEnd = -1
	if err := cmp.Or(c.mayWrite(topic), ctx.Err()); err != nil {
		return -1, err
	}
	p, err := c.catalog.partition(topic, n)
	if err != nil {
		return -1, err
	}
	last := p.States().Last()
	if !configsOf(last.Set.Meta).allows("delete") {
		return -1, refuse(kerr.PolicyViolation, "the policy of table %s lacks delete", topic)
	}
	if offset == toTheEnd {
		offset = last.End
	}
	if err := p.TrimBefore(ctx, offset); errors.Is(err, errs.ErrInvalid) {
		return -1, refuse(kerr.OffsetOutOfRange, "%v", err)
	} else if err != nil {
		return -1, err
	}
	return p.States().Last().Start(), nil
}
