package server

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/kafka/group"
)

// noCommit is the offset of a partition that a group has never committed.
const noCommit = -1

// readable opens a partition for a client that means to read it.
func (c *conn) readable(topic string, n int32) (*served, error) {
	if err := c.mayRead(topic); err != nil {
		return nil, err
	}
	return c.catalog.partition(topic, n)
}

func (p *served) id() uint64 { return p.States().Last().Set.Meta.ID }

// offsetCommit stores the commits of all partitions that pass their own checks, together.
func (c *conn) offsetCommit(_ context.Context, r *kmsg.OffsetCommitRequest) kmsg.Response {
	response := kmsg.NewPtrOffsetCommitResponse()
	var commits []group.Commit
	var verdicts []*int16
	for _, t := range r.Topics {
		answers := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			commit, err := c.prepareCommit(t.Topic, p)
			answers[i].Partition, answers[i].ErrorCode = p.Partition, c.code(err)
			if err == nil {
				commits, verdicts = append(commits, commit), append(verdicts, &answers[i].ErrorCode)
			}
		}
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: answers})
	}
	if len(commits) == 0 {
		return response
	}
	who := group.Identity{Member: r.MemberID, Instance: r.InstanceID, Generation: r.Generation}
	code := c.groupCode(r.Group, c.groups.Commit(c.caller(), r.Group, who, commits))
	for _, verdict := range verdicts {
		*verdict = code
	}
	return response
}

// prepareCommit syncs a table that has flush settings. A commit that outlived the records below it would,
// after a power cut, have its group skip those that take their offsets.
func (c *conn) prepareCommit(topic string, asked kmsg.OffsetCommitRequestTopicPartition) (group.Commit, error) {
	commit := group.Commit{Topic: topic, Partition: asked.Partition, Offset: asked.Offset}
	p, err := c.readable(topic, asked.Partition)
	if err != nil {
		return commit, err
	}
	commit.Table = p.id()
	if asked.Metadata != nil {
		commit.Metadata = *asked.Metadata
	}
	if len(commit.Metadata) > group.MaxCommitMetadata {
		return commit, refuse(kerr.OffsetMetadataTooLarge, "a commit's metadata may have %d bytes", group.MaxCommitMetadata)
	}
	if _, settings := p.Settings(); !settings.SyncsEveryWrite() {
		err = p.Sync()
	}
	return commit, err
}

func (c *conn) offsetFetch(_ context.Context, r *kmsg.OffsetFetchRequest) kmsg.Response {
	fetch := c.namedCommits
	if r.Topics == nil {
		fetch = c.allCommits
	}
	topics, err := fetch(r)
	response := &kmsg.OffsetFetchResponse{Topics: topics, ErrorCode: c.groupCode(r.Group, err)}
	for _, t := range topics {
		for i := range t.Partitions {
			if err != nil {
				t.Partitions[i].ErrorCode = response.ErrorCode // Version 1 has no code for the whole.
			}
		}
	}
	return response
}

// committed gives no leader epoch, or a client would ask about it.
func committed(partition int32, offset int64, metadata string) kmsg.OffsetFetchResponseTopicPartition {
	return kmsg.OffsetFetchResponseTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: noEpoch, Metadata: &metadata}
}

// namedCommits takes a partition that does not exist to have no commit, as a broker does.
func (c *conn) namedCommits(r *kmsg.OffsetFetchRequest) (topics []kmsg.OffsetFetchResponseTopic, _ error) {
	var tables []uint64
	slots := map[uint64]*kmsg.OffsetFetchResponseTopicPartition{}
	for _, t := range r.Topics {
		answers := make([]kmsg.OffsetFetchResponseTopicPartition, 0, len(t.Partitions)) // It never moves, so slots stay valid.
		for _, n := range t.Partitions {
			p, err := c.readable(t.Topic, n)
			if err == nil && slots[p.id()] != nil {
				continue // A request must not multiply the size of its response.
			}
			answers = append(answers, committed(n, noCommit, ""))
			switch answer, code := &answers[len(answers)-1], c.code(err); {
			case err == nil:
				tables, slots[p.id()] = append(tables, p.id()), answer
			case code != kerr.UnknownTopicOrPartition.Code, errors.Is(err, errs.ErrClosed):
				answer.ErrorCode = code
			}
		}
		topics = append(topics, kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: answers})
	}
	commits, err := c.groups.Committed(c.caller(), r.Group, tables)
	for _, commit := range commits {
		if slot := slots[commit.Table]; slot != nil && err == nil {
			*slot = committed(commit.Partition, commit.Offset, commit.Metadata)
		}
	}
	return topics, err
}

func (c *conn) allCommits(r *kmsg.OffsetFetchRequest) (topics []kmsg.OffsetFetchResponseTopic, _ error) {
	commits, err := c.groups.AllCommitted(c.caller(), r.Group)
	if err != nil {
		return nil, err
	}
	for _, commit := range commits {
		if c.mayRead(commit.Topic) != nil {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != commit.Topic {
			topics = append(topics, kmsg.OffsetFetchResponseTopic{Topic: commit.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, committed(commit.Partition, commit.Offset, commit.Metadata))
	}
	return topics, nil
}
