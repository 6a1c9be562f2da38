package cluster

import (
	"cmp"
	"net/url"
	"slices"
)

// Membership is the members' own views, compared with each other and matched to hosts.
type Membership struct {
	// Views are the distinct member lists. Those that a quorum read confirmed come first.
	Views []View
	// Members are the members of the first view. There are none when etcd is [Membership.Split],
	// since any choice of list would pick a winner.
	Members []MemberStatus
}

// View is one member list, and who holds it.
type View struct {
	ClusterID ID       `json:"clusterID"`
	Members   []Member `json:"members"`
	// Holders names the endpoints that gave this list.
	Holders []string `json:"holders"`
	// Confirmed is true when a holder also answered a quorum read.
	Confirmed bool `json:"confirmed"`

	holderIDs []ID
}

// MemberStatus is a listed member, with its host and the result of probing it.
type MemberStatus struct {
	Member
	// Host is the node or inventory host that runs it, and empty when none is known.
	Host string
	// Candidates lists the hosts that it could belong to, when that cannot be decided.
	Candidates []string
	// Endpoint is nil when the member was not asked.
	Endpoint *Endpoint
}

// DisplayName is the name by which an operator knows the member. Member names can be empty or repeat, so it must
// not be used to identify one.
func (s MemberStatus) DisplayName() string { return cmp.Or(s.Host, s.Name, s.ID.String()) }

// Responded reports whether this very member answered a Status call.
func (s MemberStatus) Responded() bool {
	return s.Endpoint != nil && s.Endpoint.Answer.OK() && s.Endpoint.ID == s.ID
}

// IsHealthyVoter reports whether the member votes and has just proved that it is part of a quorum.
func (s MemberStatus) IsHealthyVoter() bool {
	return !s.Learner && s.Responded() && s.Endpoint.Quorum.OK()
}

// Split reports whether the views belong to more than one cluster. A list that is merely out of date, on a member
// that is partitioned from the quorum, is not a split.
func (m Membership) Split() bool {
	if len(m.Views) < 2 {
		return false
	}
	first := m.Views[0]
	return !first.Confirmed || slices.ContainsFunc(m.Views[1:], func(v View) bool {
		// A holder that the quorum does not list may have the only real data: the quorum may be a
		// member that lost its own and began again alone.
		unknown := slices.ContainsFunc(v.holderIDs, func(id ID) bool {
			return !slices.ContainsFunc(first.Members, func(m Member) bool { return m.ID == id })
		})
		return v.Confirmed || v.ClusterID != first.ClusterID || unknown
	})
}

// Voters counts the voting members, and those of them that are healthy.
func (m Membership) Voters() (total, healthy int) {
	for _, status := range m.Members {
		if !status.Learner {
			total++
		}
		if status.IsHealthyVoter() {
			healthy++
		}
	}
	return total, healthy
}

// Leader returns the member that leads by its own live answer, or nil.
func (m Membership) Leader() *MemberStatus {
	return m.find(func(s MemberStatus) bool { return s.IsHealthyVoter() && s.Endpoint.Leader == s.ID })
}

// OnHost returns the member that runs on host, or nil.
func (m Membership) OnHost(host string) *MemberStatus {
	return m.find(func(s MemberStatus) bool { return host != "" && s.Host == host })
}

// ByID returns the member with that ID, or nil.
func (m Membership) ByID(id ID) *MemberStatus {
	return m.find(func(s MemberStatus) bool { return s.ID == id })
}

func (m Membership) find(match func(MemberStatus) bool) *MemberStatus {
	i := slices.IndexFunc(m.Members, match)
	if i >= 0 {
		return &m.Members[i]
	}
	return nil
}

// Tolerance is how many more voters can fail before etcd loses its quorum. It is negative if it has none.
func (m Membership) Tolerance() int {
	voters, healthy := m.Voters()
	return healthy - Majority(voters)
}

// Majority is the number of voters that a cluster of that many needs.
func Majority(voters int) int { return voters/2 + 1 }

// Membership compares the endpoints' member lists and matches the members to hosts.
func (s *Snapshot) Membership() Membership {
	m := Membership{Views: s.views()}
	if len(m.Views) == 0 || m.Split() {
		return m
	}
	for _, member := range m.Views[0].Members {
		m.Members = append(m.Members, s.locate(member))
	}
	m.resolveSharedHosts()
	slices.SortStableFunc(m.Members, func(a, b MemberStatus) int {
		return cmp.Compare(a.DisplayName(), b.DisplayName())
	})
	return m
}

func (s *Snapshot) views() []View {
	var views []View
	for i := range s.Etcd.Endpoints {
		e := &s.Etcd.Endpoints[i]
		if len(e.Members) == 0 {
			continue
		}
		at := slices.IndexFunc(views, func(v View) bool {
			return v.ClusterID == e.ClusterID && slices.EqualFunc(v.Members, e.Members, sameMember)
		})
		if at < 0 {
			at = len(views)
			views = append(views, View{ClusterID: e.ClusterID, Members: e.Members})
		}
		views[at].Holders = append(views[at].Holders, e.Name())
		views[at].holderIDs = append(views[at].holderIDs, e.ID)
		views[at].Confirmed = views[at].Confirmed || e.Quorum.OK()
	}
	weight := func(v View) int {
		if v.Confirmed {
			return len(v.Holders) + len(s.Etcd.Endpoints)
		}
		return len(v.Holders)
	}
	slices.SortStableFunc(views, func(a, b View) int { return weight(b) - weight(a) })
	return views
}

// sameMember ignores names and client URLs, which a member publishes only after it has started.
func sameMember(a, b Member) bool {
	sorted := func(urls []string) []string { return slices.Sorted(slices.Values(urls)) }
	return a.ID == b.ID && a.Learner == b.Learner && slices.Equal(sorted(a.PeerURLs), sorted(b.PeerURLs))
}

// locate matches a member to the host that responded with its ID, and otherwise by its peer URL. It never goes by name.
func (s *Snapshot) locate(member Member) MemberStatus {
	status := MemberStatus{Member: member}
	for i := range s.Etcd.Endpoints {
		e := &s.Etcd.Endpoints[i]
		if e.Answer.OK() && e.ID == member.ID && (status.Endpoint == nil || status.Host == "") {
			status.Endpoint, status.Host = e, e.Host
		}
	}
	if status.Host == "" {
		hosts := s.hostsAt(member.PeerURLs)
		if len(hosts) == 1 {
			status.Host = hosts[0]
		} else {
			status.Candidates = hosts
		}
	}
	for i := range s.Etcd.Endpoints {
		e := &s.Etcd.Endpoints[i]
		onItsHost := status.Host != "" && e.Host == status.Host
		if status.Endpoint == nil && (onItsHost || slices.Contains(member.ClientURLs, e.URL)) {
			status.Endpoint = e
		}
	}
	return status
}

func (s *Snapshot) hostsAt(urls []string) []string {
	var hosts []string
	for _, node := range s.Nodes {
		if !s.Etcd.External && PointsAt(urls, append([]string{node.Name}, node.Addresses...)) {
			hosts = append(hosts, node.Name)
		}
	}
	for _, host := range s.Hosts {
		if !slices.Contains(hosts, host.Name) && PointsAt(urls, append([]string{host.Name}, host.Addresses...)) {
			hosts = append(hosts, host.Name)
		}
	}
	return hosts
}

// resolveSharedHosts gives a host that several members point at to the one that answered there.
// When none did, nobody gets it.
func (m Membership) resolveSharedHosts() {
	claims := map[string][]*MemberStatus{}
	for i := range m.Members {
		status := &m.Members[i]
		if status.Host != "" {
			claims[status.Host] = append(claims[status.Host], status)
		}
	}
	for host, claimants := range claims {
		if len(claimants) == 1 {
			continue
		}
		decided := slices.ContainsFunc(claimants, func(s *MemberStatus) bool { return s.Responded() })
		for _, status := range claimants {
			if !status.Responded() {
				status.Host = ""
			}
			if !decided {
				status.Candidates = []string{host}
			}
		}
	}
}

// MemberAt returns the member that a client on host reaches at a client URL, or nil.
func (s *Snapshot) MemberAt(m Membership, host, clientURL string) *MemberStatus {
	if IsLoopback(clientURL) {
		return m.OnHost(host)
	}
	for _, e := range s.Etcd.Endpoints { // The URL may use a name that the member does not advertise.
		if e.URL == clientURL && e.Answer.OK() {
			return m.ByID(e.ID)
		}
	}
	u, err := url.Parse(clientURL)
	if err != nil {
		return nil
	}
	sameURL := m.find(func(status MemberStatus) bool { return slices.Contains(status.ClientURLs, clientURL) })
	sameHost := m.find(func(status MemberStatus) bool { return PointsAt(status.ClientURLs, []string{u.Hostname()}) })
	return cmp.Or(sameURL, sameHost)
}
