package server

import (
	"cmp"
	"context"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var thisNode = []int32{nodeID}

// address is the advertised one, or else the one at which the client reached the server, and so can again.
func (c *conn) address() (host string, port int32) {
	if c.advertised != (Endpoint{}) {
		return c.advertised.host, c.advertised.port
	}
	if local, ok := c.socket.LocalAddr().(*net.TCPAddr); ok {
		return local.IP.String(), int32(local.Port)
	}
	return "localhost", 0
}

func (c *conn) metadata(ctx context.Context, r *kmsg.MetadataRequest) kmsg.Response {
	response := kmsg.NewPtrMetadataResponse()
	host, port := c.address()
	response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: host, Port: port}}
	response.ClusterID, response.ControllerID = new(c.catalog.clusterID()), nodeID

	all, listErr := c.topics()
	if r.Topics == nil || r.Version == 0 && len(r.Topics) == 0 {
		response.ErrorCode = c.code(listErr)
		for _, t := range all {
			response.Topics = append(response.Topics, describeTopic(t))
		}
		return response
	}
	create := r.AllowAutoTopicCreation || r.Version < 4
	described := map[string]bool{}
	for _, asked := range r.Topics {
		t, err := c.find(all, asked.Topic, asked.TopicID)
		err = cmp.Or(listErr, err)
		if create && listErr == nil && c.code(err) == kerr.UnknownTopicOrPartition.Code && c.mayWrite(*asked.Topic) == nil {
			t, err = c.ensure(ctx, *asked.Topic)
		}
		if err != nil {
			missing := kmsg.NewMetadataResponseTopic()
			missing.ErrorCode, missing.Topic, missing.TopicID = c.code(err), asked.Topic, asked.TopicID
			response.Topics = append(response.Topics, missing)
		} else if !described[t.name()] {
			described[t.name()] = true
			response.Topics = append(response.Topics, describeTopic(t))
		}
	}
	return response
}

// describeTopic gives a missing partition no leader, since clients take the numbers to be dense.
func describeTopic(t topic) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = new(t.name()), t.id(), t.internal()
	for n := range t.width() {
		p := kmsg.MetadataResponseTopicPartition{Partition: int32(n), Leader: nodeID, LeaderEpoch: noEpoch, Replicas: thisNode, ISR: thisNode}
		if !t.has(n) {
			p.ErrorCode, p.Leader, p.Replicas, p.ISR = kerr.LeaderNotAvailable.Code, -1, nil, nil
		}
		answer.Partitions = append(answer.Partitions, p)
	}
	return answer
}

func (c *conn) describeCluster(_ context.Context, r *kmsg.DescribeClusterRequest) kmsg.Response {
	const brokerEndpoints = 1
	response := kmsg.NewPtrDescribeClusterResponse()
	if r.EndpointType != brokerEndpoints {
		response.ErrorCode, response.ErrorMessage = c.explain(refuse(kerr.MismatchedEndpointType, "foldlog has no controller; use --bootstrap-server"))
		return response
	}
	host, port := c.address()
	response.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: host, Port: port}}
	response.ClusterID, response.ControllerID = c.catalog.clusterID(), nodeID
	return response
}

// describeTopicPartitions is Metadata in pages.
func (c *conn) describeTopicPartitions(_ context.Context, r *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeTopicPartitionsResponse()
	all, listErr := c.topics()
	from := cmp.Or(r.Cursor, new(kmsg.DescribeTopicPartitionsRequestCursor))
	room := int(max(r.ResponsePartitionLimit, 1))
	for _, name := range namesToDescribe(r, all) {
		if name < from.Topic {
			continue
		}
		answer := kmsg.NewDescribeTopicPartitionsResponseTopic()
		t, err := c.named(all, name)
		answer.Topic, answer.ErrorCode = &name, c.code(cmp.Or(listErr, err))
		if err != nil {
			response.Topics = append(response.Topics, answer)
			continue
		}
		answer.TopicID, answer.IsInternal = t.id(), t.internal()
		for _, p := range describeTopic(t).Partitions {
			if name == from.Topic && p.Partition < from.Partition {
				continue
			}
			room--
			if room < 0 {
				response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: p.Partition}
				break
			}
			answer.Partitions = append(answer.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
				Partition: p.Partition, LeaderID: p.Leader, LeaderEpoch: noEpoch, Replicas: p.Replicas, ISR: p.ISR,
				EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
			})
		}
		if len(answer.Partitions) > 0 {
			response.Topics = append(response.Topics, answer)
		}
		if room < 0 {
			break
		}
	}
	return response
}

func namesToDescribe(r *kmsg.DescribeTopicPartitionsRequest, all topics) (names []string) {
	for _, t := range r.Topics {
		names = append(names, t.Topic)
	}
	if len(names) == 0 {
		for _, t := range all {
			names = append(names, t.name())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// listReassignments has none to list, as there is no other node.
func (c *conn) listReassignments(context.Context, *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	return kmsg.NewPtrListPartitionReassignmentsResponse()
}
