// Package membership models which changes etcd accepts. Its test puts the same changes to real etcd.
package membership

import (
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Settling is how long a peer must have been connected before etcd counts on it.
const Settling = 5 * time.Second

// The refusals, in etcd's words.
var (
	ErrNoLeader      = errors.New("etcdserver: no leader")
	ErrUnhealthy     = errors.New("etcdserver: unhealthy cluster")
	ErrTooFew        = errors.New("etcdserver: re-configuration failed due to not enough started members")
	ErrPeerExists    = errors.New("etcdserver: Peer URLs already exists")
	ErrOneLearner    = errors.New("etcdserver: too many learner members in cluster")
	ErrNotFound      = errors.New("etcdserver: member not found")
	ErrNoLearner     = errors.New("etcdserver: can only promote a learner member")
	ErrBehind        = errors.New("etcdserver: can only promote a learner member which is in sync with leader")
	ErrBadTransferee = errors.New("etcdserver: bad leader transferee")
)

// Member is an entry in the list.
type Member struct {
	ID               cluster.ID
	Peer             string
	Learner, Started bool
	// Up is true while it runs and is connected to its peers, and Behind while it has yet to catch up.
	Up, Behind bool

	upSince time.Time
}

// Cluster is one etcd.
type Cluster struct {
	Members []*Member
	// Leader is nil without a quorum.
	Leader *Member

	// LastID is the highest ID that a member has had.
	LastID cluster.ID
}

// Found adds a voter that has long been running.
func (c *Cluster) Found(peer string) *Member {
	m := c.add(peer)
	m.Started, m.Up = true, true
	c.elect()
	return m
}

func (c *Cluster) add(peer string) *Member {
	c.LastID++
	c.Members = append(c.Members, &Member{ID: c.LastID, Peer: peer})
	return c.Members[len(c.Members)-1]
}

// Member returns the member with that ID, or nil.
func (c *Cluster) Member(id cluster.ID) *Member {
	return c.find(func(m *Member) bool { return m.ID == id })
}

// At returns the member with that peer URL, or nil.
func (c *Cluster) At(peer string) *Member {
	return c.find(func(m *Member) bool { return m.Peer == peer })
}

func (c *Cluster) find(match func(*Member) bool) *Member {
	i := slices.IndexFunc(c.Members, match)
	if i >= 0 {
		return c.Members[i]
	}
	return nil
}

// Votes reports whether the member counts towards a quorum now.
func (m *Member) Votes() bool { return m != nil && m.Up && !m.Learner }

// Voters counts the voters, and those of them that are up.
func (c *Cluster) Voters() (total, up int) {
	for _, m := range c.Members {
		if !m.Learner {
			total++
		}
		if m.Votes() {
			up++
		}
	}
	return total, up
}

// SetUp starts or stops a member.
func (c *Cluster) SetUp(m *Member, up bool, now time.Time) {
	if m.Up != up {
		m.Up, m.Started, m.upSince = up, true, now
		c.elect()
	}
}

func (c *Cluster) elect() {
	total, up := c.Voters()
	if up < cluster.Majority(total) {
		c.Leader = nil
	} else if !c.Leader.Votes() || !slices.Contains(c.Members, c.Leader) {
		c.Leader = c.find((*Member).Votes)
	}
}

func (c *Cluster) settled(now time.Time) (voters int) {
	for _, m := range c.Members {
		if m.Votes() && (m == c.Leader || now.Sub(m.upSince) >= Settling) {
			voters++
		}
	}
	return voters
}

// AddLearner lists a member that has yet to start.
func (c *Cluster) AddLearner(peer string, now time.Time) (*Member, error) {
	total, _ := c.Voters()
	switch {
	case c.Leader == nil:
		return nil, ErrNoLeader
	case c.settled(now) < total:
		return nil, ErrUnhealthy
	case c.At(peer) != nil:
		return nil, ErrPeerExists
	case total < len(c.Members):
		return nil, ErrOneLearner
	}
	m := c.add(peer)
	m.Learner = true
	return m, nil
}

// Promote gives a learner its vote. etcd asks only whether it has caught up, not whether it still runs.
func (c *Cluster) Promote(id cluster.ID) error {
	m := c.Member(id)
	switch {
	case c.Leader == nil:
		return ErrNoLeader
	case m == nil:
		return ErrNotFound
	case !m.Learner:
		return ErrNoLearner
	case !m.Started || m.Behind:
		return ErrBehind
	}
	m.Learner = false
	c.elect()
	return nil
}

// Remove takes a member off the list.
func (c *Cluster) Remove(id cluster.ID, now time.Time) error {
	m := c.Member(id)
	total, _ := c.Voters()
	switch {
	case c.Leader == nil:
		return ErrNoLeader
	case m == nil:
		return ErrNotFound
	case !m.Votes():
	case total == 1:
		return ErrTooFew
	case c.settled(now)-1 < cluster.Majority(total-1):
		return ErrUnhealthy
	}
	c.Members = slices.DeleteFunc(c.Members, func(other *Member) bool { return other == m })
	c.elect()
	return nil
}

// MoveLeader hands leadership to a voter.
func (c *Cluster) MoveLeader(to cluster.ID) error {
	transferee := c.Member(to)
	switch {
	case c.Leader == nil:
		return ErrNoLeader
	case !transferee.Votes():
		return ErrBadTransferee
	default:
		c.Leader = transferee
		return nil
	}
}
