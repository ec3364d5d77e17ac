package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// configs are those of the topic's first partition.
func (c *catalog) configs(t topic) (configs, settings.Settings, error) {
	_, state, err := c.pin(t.name(), int32(t[0].Partition))
	if err != nil {
		return nil, settings.Settings{}, err
	}
	defer state.Release()
	return configsOf(state.Set.Meta), state.Set.Meta.Settings, nil
}

func (c *conn) describeConfigs(_ context.Context, r *kmsg.DescribeConfigsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeConfigsResponse()
	all, listErr := c.topics()
	identity := func(r kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	for _, asked := range distinct(r.Resources, identity) {
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		configs, err := c.describeResource(all, asked)
		answer.ErrorCode, answer.ErrorMessage = c.explain(cmp.Or(listErr, err))
		for _, config := range configs {
			if len(asked.ConfigNames) == 0 || slices.Contains(asked.ConfigNames, config.Name) {
				answer.Configs = append(answer.Configs, config)
			}
		}
		response.Resources = append(response.Resources, answer)
	}
	return response
}

func (c *conn) describeResource(all topics, asked kmsg.DescribeConfigsRequestResource) ([]kmsg.DescribeConfigsResponseResourceConfig, error) {
	switch asked.ResourceType {
	case kmsg.ConfigResourceTypeTopic:
		t, err := c.named(all, asked.ResourceName)
		if err != nil {
			return nil, err
		}
		cs, _, err := c.catalog.configs(t)
		if err != nil {
			return nil, err
		}
		return cs.describe(), nil
	case kmsg.ConfigResourceTypeBroker:
		if asked.ResourceName == "" || asked.ResourceName == strconv.Itoa(nodeID) {
			return nil, nil
		}
	}
	return nil, refuse(kerr.InvalidRequest, "only topics and broker %d can be described", nodeID)
}

// describeLogDirs leaves out a partition that cannot be opened, as a broker does one that is offline.
func (c *conn) describeLogDirs(_ context.Context, r *kmsg.DescribeLogDirsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeLogDirsResponse()
	all, err := c.topics()
	response.ErrorCode = c.code(err)
	wanted := map[manifest.Key]bool{}
	for _, t := range r.Topics {
		for _, n := range t.Partitions {
			wanted[manifest.Key{Name: t.Topic, Partition: int(n)}] = true
		}
	}
	home := c.catalog.store.Dir()
	byDir := map[string][]kmsg.DescribeLogDirsResponseDirTopic{home: nil}
	for _, entry := range slices.Concat(all...) {
		if r.Topics != nil && !wanted[entry.Key] {
			continue
		}
		_, state, err := c.catalog.pin(entry.Name, int32(entry.Partition))
		if c.code(err) != 0 {
			continue
		}
		dir := cmp.Or(entry.Disk, home)
		byDir[dir] = withSize(byDir[dir], entry.Key, state.Set.Bytes())
		state.Release()
	}
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		answer := kmsg.NewDescribeLogDirsResponseDir()
		answer.Dir, answer.Topics = dir, byDir[dir]
		response.Dirs = append(response.Dirs, answer)
	}
	return response
}

func withSize(list []kmsg.DescribeLogDirsResponseDirTopic, key manifest.Key, size int64) []kmsg.DescribeLogDirsResponseDirTopic {
	if len(list) == 0 || list[len(list)-1].Topic != key.Name {
		list = append(list, kmsg.DescribeLogDirsResponseDirTopic{Topic: key.Name})
	}
	last := &list[len(list)-1]
	last.Partitions = append(last.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(key.Partition), Size: size})
	return list
}
