package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/kafka/group"
)

// groupCode returns Kafka's code for an error of the coordinator. Few responses have room for a
// message, so a refusal that comes with a reason is logged.
func (c *conn) groupCode(name string, err error) int16 {
	if err == nil {
		return 0
	}
	code, refused := errors.AsType[*kerr.Error](err)
	if !refused {
		c.warn("the store failed a group's request", "group", fmt.Sprintf("%.250s", name), "error", err)
		return kerr.CoordinatorNotAvailable.Code
	}
	if errors.Unwrap(err) != nil {
		c.warn("refused a group's request", "client", c.socket.RemoteAddr(), "group", fmt.Sprintf("%.250s", name), "error", err)
	}
	return code.Code
}

// findCoordinator is where every use of groups and of transactions begins.
func (c *conn) findCoordinator(_ context.Context, r *kmsg.FindCoordinatorRequest) kmsg.Response {
	const ofGroup, ofTransaction = 0, 1
	var err error
	switch {
	case r.CoordinatorType == ofTransaction:
		err = c.refuseTransaction()
	case r.CoordinatorType != ofGroup || c.groups == nil:
		err = c.refuseGroup()
	}
	response := &kmsg.FindCoordinatorResponse{NodeID: -1, Port: -1}
	response.ErrorCode, response.ErrorMessage = c.explain(err)
	if err == nil {
		response.NodeID = nodeID
		response.Host, response.Port = c.address()
	}
	for _, key := range r.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: response.NodeID, Host: response.Host, Port: response.Port, ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage,
		})
	}
	return response
}

// await waits for the other members of a group. By then the request is decoded, so the connection
// holds memory only for its bytes.
func await[T any](ctx context.Context, c *conn, answer <-chan T) (response T, err error) {
	c.keep(c.held.Load() / kmsgExpansion)
	err = c.atClientsPace(func() error {
		select {
		case response = <-answer:
			return nil
		case <-ctx.Done():
			return kerr.NotCoordinator
		}
	})
	return response, err
}

func (c *conn) joinGroup(ctx context.Context, r *kmsg.JoinGroupRequest) kmsg.Response {
	name, id := r.Group, r.MemberID
	var response *kmsg.JoinGroupResponse
	answer, err := c.groups.Join(c.caller(), r)
	if err == nil {
		response, err = await(ctx, c, answer)
	}
	if err != nil {
		return &kmsg.JoinGroupResponse{ErrorCode: c.groupCode(name, err), Generation: -1, MemberID: id}
	}
	return response
}

func (c *conn) syncGroup(ctx context.Context, r *kmsg.SyncGroupRequest) kmsg.Response {
	name := r.Group
	var response *kmsg.SyncGroupResponse
	answer, err := c.groups.Sync(c.caller(), r)
	if err == nil {
		response, err = await(ctx, c, answer)
	}
	if err != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: c.groupCode(name, err)}
	}
	return response
}

func (c *conn) heartbeat(_ context.Context, r *kmsg.HeartbeatRequest) kmsg.Response {
	err := c.groups.Heartbeat(c.caller(), r.Group, group.Identity{Member: r.MemberID, Instance: r.InstanceID, Generation: r.Generation})
	return &kmsg.HeartbeatResponse{ErrorCode: c.groupCode(r.Group, err)}
}

func (c *conn) leaveGroup(_ context.Context, r *kmsg.LeaveGroupRequest) kmsg.Response {
	const batchVersion = 3
	response := kmsg.NewPtrLeaveGroupResponse()
	leave := func(id string, instance *string) int16 {
		return c.groupCode(r.Group, c.groups.Leave(c.caller(), r.Group, group.Identity{Member: id, Instance: instance}))
	}
	if r.Version < batchVersion {
		response.ErrorCode = leave(r.MemberID, nil)
	}
	for _, m := range r.Members {
		code := leave(m.MemberID, m.InstanceID)
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: code})
		if code != kerr.UnknownMemberID.Code && code != kerr.FencedInstanceID.Code && code != 0 {
			response.ErrorCode = code // It is about the group, and not the member.
		}
	}
	return response
}

func (c *conn) listGroups(_ context.Context, r *kmsg.ListGroupsRequest) kmsg.Response {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(f string) bool { return strings.EqualFold(f, value) })
	}
	all, err := c.groups.List(c.caller())
	return &kmsg.ListGroupsResponse{ErrorCode: c.groupCode("", err), Groups: slices.DeleteFunc(all, func(g kmsg.ListGroupsResponseGroup) bool {
		return !passes(r.StatesFilter, g.GroupState) || !passes(r.TypesFilter, g.GroupType)
	})}
}

func (c *conn) describeGroups(_ context.Context, r *kmsg.DescribeGroupsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeGroupsResponse()
	for _, name := range distinct(r.Groups, func(name string) string { return name }) {
		described, err := c.groups.Describe(c.caller(), name)
		described.ErrorCode = c.groupCode(name, err)
		response.Groups = append(response.Groups, described)
	}
	return response
}

func (c *conn) deleteGroups(_ context.Context, r *kmsg.DeleteGroupsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteGroupsResponse()
	for _, name := range distinct(r.Groups, func(name string) string { return name }) {
		code := c.groupCode(name, c.groups.Delete(c.caller(), name))
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: code})
	}
	return response
}
