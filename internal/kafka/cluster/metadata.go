package cluster

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// metadata is what one broker knows of the cluster.
type metadata struct {
	*kmsg.MetadataResponse
	clusterID string
}

// metadata asks about the named topics, or with nil about all. It creates none.
func (c *Cluster) metadata(ctx context.Context, to kmsg.Requestor, topics []string) (metadata, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = false
	if topics != nil {
		req.Topics = make([]kmsg.MetadataRequestTopic, len(topics))
	}
	for i := range topics {
		req.Topics[i].Topic = &topics[i]
	}
	resp, err := req.RequestWith(ctx, to)
	if err != nil {
		return metadata{}, err
	}
	const firstWithTopicIDs = 10
	switch {
	case resp.Version < firstWithTopicIDs || resp.ClusterID == nil || *resp.ClusterID == "":
		return metadata{}, fmt.Errorf("%w: %s has no topic ids; use Kafka 3.1 or later", errors.ErrUnsupported, c)
	case isFoldlogServe(*resp.ClusterID):
		return metadata{}, fmt.Errorf("%w: %s is 'foldlog serve', which shows no cursors and cannot tell a replica that it is stale; "+
			"open that store's directory with ReadOnly, take a backup there, or read it with a Kafka consumer",
			errors.ErrUnsupported, strings.Join(c.opts.Brokers, ","))
	case c.id != "" && c.id != *resp.ClusterID:
		return metadata{}, fmt.Errorf("%w: %s is a replica of another cluster (%s) than %s (%s); check the addresses, or use an empty directory",
			errs.ErrInvalid, c.dir, c.id, c, *resp.ClusterID)
	}
	return metadata{resp, *resp.ClusterID}, nil
}

// isFoldlogServe knows that server by its cluster id, which has started so in every release.
func isFoldlogServe(clusterID string) bool {
	id, err := base64.RawURLEncoding.DecodeString(clusterID)
	return err == nil && bytes.HasPrefix(id, []byte("foldlog "))
}

// topic returns the topic that v was asked about, or nil if there is none. held, unless it
// is zero, is the id that it must have.
func (c *Cluster) topic(v metadata, name string, held [16]byte) (*kmsg.MetadataResponseTopic, error) {
	t, err := sole(v.Topics)
	if err != nil || t.ErrorCode == kerr.UnknownTopicOrPartition.Code {
		return nil, err
	}
	switch {
	case t.ErrorCode != 0:
		return nil, fmt.Errorf("topic %s: %w", name, kerr.ErrorForCode(t.ErrorCode))
	case held != [16]byte{} && held != t.TopicID:
		return nil, unconfirmed{fmt.Errorf("%w: topic %s was deleted and made again, and %s is a replica of the old one; "+
			"to follow the new one, use an empty directory", errs.ErrInvalid, name, c.dir)}
	}
	return t, nil
}

// heldTopic is topic for one that a replica follows, and that must therefore exist.
func (c *Cluster) heldTopic(v metadata, name string, held [16]byte) (*kmsg.MetadataResponseTopic, error) {
	t, err := c.topic(v, name, held)
	if t == nil && err == nil {
		err = unconfirmed{fmt.Errorf("%w: topic %s was deleted from %s, and %s keeps its replica; drop the table to remove that too",
			errs.ErrNotFound, name, c, c.dir)}
	}
	return t, err
}

// awaitAgreement waits a little until every broker that answers agrees on whether a topic exists, so that
// the next call does not depend on which of them it asks.
func (c *Cluster) awaitAgreement(v metadata, name string, exists bool) {
	_ = c.retryFor(c.life, c.stepTimeout/8, func(ctx context.Context) error { // Waiting in vain is no failure.
		for _, b := range v.Brokers {
			theirs, err := c.metadata(ctx, c.client.Broker(int(b.NodeID)), []string{name})
			if err != nil {
				continue
			}
			if t, err := c.topic(theirs, name, [16]byte{}); err != nil || (t != nil) != exists {
				return errors.New("a broker is behind")
			}
		}
		return nil
	})
}
