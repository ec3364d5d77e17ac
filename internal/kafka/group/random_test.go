package group

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

// An actor is a client that follows the protocol, one request at a time.
type actor struct {
	*client
	next     func(*actor) error
	assigned bool
}

func (a *actor) startJoin() error {
	a.assigned, a.next = false, (*actor).finishJoin
	return a.join()
}

func (a *actor) finishJoin() error {
	err := a.joinAnswer()
	if err == nil {
		a.next = (*actor).startSync
	}
	return err
}

func (a *actor) startSync() error {
	a.next = (*actor).finishSync
	return a.sync()
}

func (a *actor) finishSync() error {
	assignment, err := a.syncAnswer()
	if err == nil {
		require.NotEmpty(a.t, assignment)
		require.True(a.t, assignment == a.Member || a.Instance != nil, "it got another's assignment")
		a.assigned, a.next = true, func(a *actor) error { return a.beat() }
	}
	return err
}

func (a *actor) step() {
	switch err := a.next(a); {
	case err == nil, errors.Is(err, errWaiting):
	case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.FencedInstanceID):
		a.Member, a.assigned, a.next = "", false, (*actor).startJoin
	default:
		require.Contains(a.t, []error{kerr.MemberIDRequired, kerr.RebalanceInProgress, kerr.IllegalGeneration}, err)
		a.next = (*actor).startJoin
	}
}

// TestRandomRuns has clients come, crash, stall and commit, and the power fail. No stale member may
// commit, no commit may be lost, and once the faults end, all must be in one generation.
func TestRandomRuns(t *testing.T) {
	seed := testutil.Seed(t)
	for run := range uint64(100) {
		runAtRandom(t, rand.New(rand.NewPCG(seed, run)))
	}
}

func runAtRandom(t *testing.T, random *rand.Rand) {
	r, actors := newRig(t), make([]*actor, 1+random.IntN(5))
	r.quota.gather = time.Duration(random.IntN(2)) * defaultLimits.gather
	restart := func(i int) {
		c := r.client()
		if i%2 == 1 {
			c = r.static(fmt.Sprint(i))
		}
		c.version, c.protocols = []int16{3, 5, 9}[random.IntN(3)], [][]string{{"x"}, {"y", "x"}, {"x", "y"}}[random.IntN(3)]
		actors[i] = &actor{client: c, next: (*actor).startJoin}
	}
	for i := range actors {
		restart(i)
	}
	var committed []Commit
	var newest int32 // the latest generation in which a client has got an assignment, since the last power cut
	for offset := range int64(400) {
		i := random.IntN(len(actors))
		switch a, dice := actors[i], random.IntN(100); {
		case dice < 1:
			r.powerCut()
			newest = 0
			for _, a := range actors {
				if !a.assigned {
					a.next = (*actor).startJoin // Its connection has gone.
				}
			}
		case dice < 3:
			restart(i)
		case dice < 5:
			_ = a.leave() // It may be no member.
			restart(i)
		case dice < 7:
			a.metadata, a.next = fmt.Sprint(offset), (*actor).startJoin
		case dice < 12:
			r.pass(time.Duration(random.Int64N(int64(session))))
		case dice < 13:
			require.NoError(t, r.Sweep())
			if r.state() == "Dead" {
				newest = 0
			}
		case dice < 25 && a.assigned:
			if a.commit(offset) == nil {
				require.GreaterOrEqual(t, a.Generation, newest, "a stale member has committed")
				committed = r.at("t", offset)
			}
		default:
			a.step()
			if a.assigned && a.beat() == nil {
				newest = max(newest, a.Generation)
			}
		}
		require.Equal(t, committed, r.commits())
		r.checkLoad()
	}

	for range 3 * rebalance / time.Second {
		for _, a := range actors {
			a.step()
		}
		r.pass(time.Second)
	}
	described, err := r.Describe(Caller{}, "g")
	require.NoError(t, err)
	require.Len(t, described.Members, len(actors))
	for _, a := range actors {
		require.True(t, a.assigned)
		require.NoError(t, a.beat())
	}
	r.pass(session)
	require.Equal(t, "Empty", r.state())
	require.Zero(t, r.quota.members.Load())
	require.Zero(t, r.quota.bytes.Load())
}

// checkLoad counts anew what the quota counts step by step.
func (r *rig) checkLoad() {
	var sum load
	for _, e := range r.groups {
		sum.members += int64(len(e.Members) + len(e.invited))
		for _, m := range e.Members {
			sum.bytes += m.size()
		}
	}
	require.Equal(r.t, sum, load{r.quota.members.Load(), r.quota.bytes.Load()})
}

// BenchmarkRebalanceOfTheLargestGroup has every member join and sync once.
func BenchmarkRebalanceOfTheLargestGroup(b *testing.B) {
	r := newRig(b)
	r.quota.gather = defaultLimits.gather
	var clients []*client
	for range defaultLimits.each.members {
		c := r.client()
		require.NoError(b, c.join())
		clients = append(clients, c)
	}
	r.pass(defaultLimits.gather)
	for _, c := range clients {
		require.NoError(b, c.joinAnswer())
	}
	for b.Loop() {
		clients[0].metadata += "."
		r.settle(clients...)
	}
}
