package group

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRebalanceStepByStep(t *testing.T) {
	r := newRig(t)
	a, b := r.client(), r.client()
	r.settle(a)
	b.version = inviteVersion
	require.NoError(t, b.join())
	require.Equal(t, kerr.MemberIDRequired, b.joinAnswer())
	assert.NoError(t, a.beat(), "an invitation disturbs no one")

	require.NoError(t, b.join())
	assert.Equal(t, errWaiting, b.joinAnswer())
	assert.Equal(t, kerr.RebalanceInProgress, a.beat())
	assert.NoError(t, a.commit(1), "a member saves its work before it joins again")
	before := a.Identity

	require.NoError(t, a.join())
	require.NoError(t, a.joinAnswer())
	require.NoError(t, b.joinAnswer())
	assert.Equal(t, a.Member, b.joined.LeaderID)
	assert.Len(t, a.joined.Members, 2)
	assert.Empty(t, b.joined.Members)
	assert.Equal(t, kerr.RebalanceInProgress, a.commit(2))

	require.NoError(t, b.sync())
	_, err := b.syncAnswer()
	assert.Equal(t, errWaiting, err)
	require.NoError(t, a.sync())
	assignment, err := b.syncAnswer()
	require.NoError(t, err)
	assert.Equal(t, b.Member, assignment)
	assert.Equal(t, kerr.IllegalGeneration, r.Commit(Caller{}, "g", before, r.at("t", 3)))
	assert.Equal(t, kerr.UnknownMemberID, r.Commit(Caller{}, "g", nobody, r.at("t", 4)))
	assert.Equal(t, r.at("t", 1), r.commits())
}

func TestMembersThatStartTogetherShareTheFirstGeneration(t *testing.T) {
	r := newRig(t)
	r.quota.gather = defaultLimits.gather
	a, b := r.client(), r.client()
	require.NoError(t, a.join())
	r.pass(defaultLimits.gather - 1)
	require.NoError(t, b.join())
	require.Equal(t, errWaiting, a.joinAnswer())
	r.pass(1)
	require.NoError(t, a.joinAnswer())
	assert.Len(t, a.joined.Members, 2)
}

func TestOnlyALeaderOrNewMetadataStartsARebalance(t *testing.T) {
	r := newRig(t)
	a, b := r.pair(r.client(), r.client())
	require.NoError(t, b.join())
	require.NoError(t, b.joinAnswer())
	assert.NoError(t, a.beat())

	b.metadata = "I have given up a partition" // as in the second round of a cooperative rebalance
	r.settle(b, a)
	assert.Equal(t, b.metadata, string(a.joined.Members[1].ProtocolMetadata))
	require.NoError(t, a.join())
	assert.Equal(t, kerr.RebalanceInProgress, b.beat())
}

func TestProtocolIsOneThatAllOfferAndMostPrefer(t *testing.T) {
	r := newRig(t)
	a, b, c := r.client(), r.client(), r.client()
	a.protocols, b.protocols, c.protocols = []string{"own", "x", "y"}, []string{"y", "x"}, []string{"z", "y", "x"}
	r.pair(a, b)
	r.settle(c, a, b)
	assert.Equal(t, "y", *a.joined.Protocol)
	assert.ErrorIs(t, r.client().join(), kerr.InconsistentGroupProtocol)
	assert.NoError(t, a.beat())
}

func TestSilentMemberIsRemovedWhenItsSessionEnds(t *testing.T) {
	r := newRig(t)
	a, b := r.pair(r.client(), r.client())
	r.pass(session - 1)
	require.NoError(t, b.beat())
	r.pass(1)
	assert.Equal(t, kerr.UnknownMemberID, a.commit(1))
	assert.Equal(t, kerr.RebalanceInProgress, b.beat())
	r.settle(b)
	require.NoError(t, b.leave())
	assert.Equal(t, "Empty", r.state())
}

func TestMemberThatOnlyBeatsHoldsUpARebalanceUntilItsTimeout(t *testing.T) {
	r := newRig(t)
	a, b := r.client(), r.client()
	r.settle(a)
	require.NoError(t, b.join())
	for range rebalance / time.Second {
		require.Equal(t, errWaiting, b.joinAnswer())
		require.Equal(t, kerr.RebalanceInProgress, a.beat())
		r.pass(time.Second)
	}
	require.NoError(t, b.joinAnswer())
	assert.Equal(t, kerr.UnknownMemberID, a.beat())

	// So does a leader that never assigns.
	for range rebalance / time.Second {
		require.NoError(t, b.beat())
		r.pass(time.Second)
	}
	assert.Equal(t, "Empty", r.state())
}

func TestStaticMemberRestartsWithoutARebalance(t *testing.T) {
	for _, version := range []int16{5, skipAssignmentVersion} {
		r := newRig(t)
		old, b := r.pair(r.static("a"), r.static("b"))
		a := r.static("a")
		a.version = version
		require.NoError(t, a.join())
		require.NoError(t, a.joinAnswer())
		assert.Equal(t, version == skipAssignmentVersion, a.joined.LeaderID == a.Member)
		require.NoError(t, a.sync())
		assignment, err := a.syncAnswer()
		require.NoError(t, err)
		assert.Equal(t, old.Member, assignment)
		r.powerCut()
		assert.NoError(t, a.beat())
		assert.NoError(t, b.beat())
		assert.Equal(t, kerr.FencedInstanceID, old.beat())
		assert.Equal(t, kerr.FencedInstanceID, old.commit(1))

		require.NoError(t, r.Leave(Caller{}, "g", Identity{Instance: a.Instance}))
		r.settle(b)
	}
}

func TestMembersAndCommitsOutliveAPowerCut(t *testing.T) {
	r := newRig(t)
	a, b := r.pair(r.client(), r.client())
	require.NoError(t, a.commit(7))
	r.powerCut()
	assert.Equal(t, r.at("t", 7), r.commits())
	r.pass(session - 1)
	assert.NoError(t, b.commit(8))
	assert.NoError(t, b.beat())
	r.pass(1)
	assert.Equal(t, kerr.UnknownMemberID, a.beat())
}

func TestFullDiskRefusesCommitsButNotMembers(t *testing.T) {
	r := newRig(t)
	commit := r.at("t", 1)
	r.disk.LimitFree(0)
	a, _ := r.pair(r.client(), r.client())
	assert.Error(t, r.Commit(Caller{}, "g", a.Identity, commit))
	r.disk.Unlimit()
	require.NoError(t, a.commit(2))
	r.powerCut()
	assert.Equal(t, r.at("t", 2), r.commits())
}

func TestRepeatedCommitWritesNothing(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.Commit(Caller{}, "g", nobody, r.at("t", 1)))
	table, err := r.store.Groups()
	require.NoError(t, err)
	end := table.States().Last().End
	require.NoError(t, r.Commit(Caller{}, "g", nobody, slices.Concat(r.at("t", 2), r.at("t", 1))))
	assert.Equal(t, end, table.States().Last().End)
	assert.Equal(t, r.at("t", 1), r.commits())
}

func TestCommitGoesWithItsTableAndThenTheGroup(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.Commit(Caller{}, "g", nobody, slices.Concat(r.at("t", 1), r.at("u", 2))))
	require.NoError(t, r.store.Drop("t"))
	anew, err := r.Committed(Caller{}, "g", []uint64{r.at("t", 0)[0].Table})
	require.NoError(t, err)
	assert.Empty(t, anew)
	require.NoError(t, r.Sweep())
	assert.Equal(t, r.at("u", 2), r.commits())

	require.NoError(t, r.store.Drop("u"))
	require.NoError(t, r.Sweep())
	r.powerCut()
	assert.Equal(t, "Dead", r.state())
	keys, err := r.commitKeys("g")
	require.NoError(t, err)
	assert.Empty(t, keys)
}

func TestOnlyAnEmptyGroupIsDeletedAndNoNeighbourWithIt(t *testing.T) {
	r := newRig(t)
	a := r.client()
	r.settle(a)
	require.NoError(t, a.commit(1))
	require.NoError(t, r.Commit(Caller{}, "g/2", nobody, r.at("t", 2)))
	assert.Equal(t, kerr.NonEmptyGroup, r.Delete(Caller{}, "g"))
	require.NoError(t, a.leave())
	require.NoError(t, r.Delete(Caller{}, "g"))
	assert.Equal(t, kerr.GroupIDNotFound, r.Delete(Caller{}, "g"))
	r.powerCut()
	left, err := ReadCommits(r.store)
	require.NoError(t, err)
	require.Len(t, left, 1)
	assert.Equal(t, "g/2", left[0].Group)
}

func TestGroupBelongsToTheUserWhoMadeIt(t *testing.T) {
	r := newRig(t)
	owner, other := Caller{User: "owner"}, Caller{User: "other"}
	require.NoError(t, r.Commit(owner, "g", nobody, r.at("t", 1)))
	r.powerCut()
	assert.ErrorIs(t, r.Commit(other, "g", nobody, r.at("t", 2)), kerr.GroupAuthorizationFailed)
	assert.ErrorIs(t, r.Delete(other, "g"), kerr.GroupAuthorizationFailed)
	_, err := r.AllCommitted(other, "g")
	assert.ErrorIs(t, err, kerr.GroupAuthorizationFailed)
	for from, want := range map[Caller]int{owner: 1, other: 0, {User: "other", AnyGroup: true}: 1} {
		list, err := r.List(from)
		require.NoError(t, err)
		assert.Len(t, list, want)
	}
}

func TestLimits(t *testing.T) {
	for _, lower := range []func(*limits){
		func(l *limits) { l.each = load{2, 2000} },
		func(l *limits) { l.total = load{2, 2000} },
	} {
		r := newRig(t)
		lower(&r.quota.limits)
		r.quota.groups = 1
		a, b := r.pair(r.client(), r.client())
		invited := r.client()
		invited.version = inviteVersion
		assert.ErrorIs(t, r.client().join(), kerr.GroupMaxSizeReached)
		assert.ErrorIs(t, invited.join(), kerr.GroupMaxSizeReached)
		b.metadata = strings.Repeat("m", 2000)
		assert.ErrorIs(t, b.join(), kerr.GroupMaxSizeReached)
		assert.NoError(t, a.beat())
		assert.ErrorIs(t, r.Commit(Caller{}, "second", nobody, r.at("t", 1)), kerr.GroupMaxSizeReached)
		assert.ErrorIs(t, r.Commit(Caller{}, strings.Repeat("g", maxNameBytes+1), nobody, nil), kerr.InvalidGroupID)
		_, err := r.Join(Caller{}, &kmsg.JoinGroupRequest{Group: "g", SessionTimeoutMillis: 999})
		assert.ErrorIs(t, err, kerr.InvalidSessionTimeout)
	}
}
