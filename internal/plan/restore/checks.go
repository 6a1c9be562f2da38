package restore

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// revisionBump covers a week at 1,500 writes a second.
	revisionBump = 1_000_000_000
	// libraryMinor is the release of etcd whose packages make the data directories.
	libraryMinor = 6
	// logBytes is the room for a new log: its first segment, and the next, which etcd allocates ahead.
	logBytes = 2 * 64 << 20
)

// minor returns the minor number of a version such as v1.34.3 or 3.6.5-0.
func minor(version string) (int, bool) {
	parts := strings.SplitN(version, ".", 3)
	if len(parts) < 2 {
		return 0, false
	}
	n, err := strconv.Atoi(parts[1])
	return n, err == nil
}

// checkVersion goes by etcd's own rule: a server reads the data of its own minor release, and of the one before.
func checkVersion(host, server, data string) error {
	runs, knowsServer := minor(server)
	wrote, knowsData := minor(data)
	knowsServer = knowsServer && strings.HasPrefix(strings.TrimPrefix(server, "v"), "3.") // An image can have any tag.
	if !knowsServer || !knowsData || runs == wrote || runs == wrote+1 {
		return nil
	}
	return plan.Refuse(fmt.Sprintf("It takes etcd 3.%d or 3.%d.", wrote, wrote+1),
		"%s has etcd %s, which cannot read the data of etcd 3.%d", host, server, wrote)
}

// check refuses whatever would keep the control plane from starting again. size is that of the new database.
func (v *survey) check(spec *Spec, size int64) error {
	if v.Operation != nil && v.Operation.Running {
		return plan.Refuse("Let it finish, or stop it.", "%q, begun by %s, is running",
			v.Operation.Summary, v.Operation.Actor)
	}
	if len(spec.Nodes()) == 0 {
		return plan.Refuse("Name a control-plane host too. If all are gone, rebuild one from a backup: "+
			v.Hints.CommandLine("etcd restore", "FILE", "--onto", "HOST"), "no host with an apiserver would be left")
	}
	for _, h := range spec.Hosts {
		disk := v.Host(h.Name).Disk
		if h.APIServer == Stays && disk.Expired != "" {
			return plan.Refuse("Renew the certificates first: "+v.Hints.CommandLine("rollout", "--expired"),
				"%s on %s has expired, so its control plane would not start again", disk.Expired, h.Name)
		}
		if h.Member == Stays {
			err := v.checkMember(v.Host(h.Name), spec.Source, size)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *survey) checkMember(h *cluster.Host, source Source, size int64) error {
	member := h.Disk.Member
	if member.ForcesNewCluster {
		return plan.Refuse("Take that setting out first.",
			"etcd on %s is set to force a new cluster, and so would evict the other members at every start", h.Name)
	}
	if member.Immovable != "" {
		return plan.Refuse("Mount the disk one level higher, and have the member use a plain directory on it.",
			"%s on %s is a mount point or a link, so it cannot be kept under another name", member.Immovable, h.Name)
	}
	needed := size + size/10 + logBytes
	if member.Free < needed {
		hint := "Free some space there."
		if len(member.Kept) > 0 {
			hint += " Earlier restores have kept " + member.DataDir + "/member.before-*."
		}
		return plan.Refuse(hint, "%s needs %d MiB beside its present data, and %s has %d MiB free",
			h.Name, needed>>20, member.DataDir, member.Free>>20)
	}
	if source.IsPresentData() {
		return nil
	}
	version := member.Version
	if e := v.endpointOf(h); e != nil {
		version = cmp.Or(e.Version, version)
	}
	return checkVersion(h.Name, version, source.Version)
}

// minRevision passes the revisions that the members show, and those at which earlier restores began.
func (v *survey) minRevision() int64 {
	var highest int64
	for _, e := range v.Etcd.Endpoints {
		highest = max(highest, e.Revision)
	}
	for _, h := range v.reached {
		if hasMember(h) {
			highest = max(highest, h.Disk.Member.RestoredRevision)
		}
	}
	return highest + revisionBump
}

// operation adds what every plan says about the hosts that go, and about what follows.
func (v *survey) operation(spec *Spec, summary string, notes ...string) *plan.Operation {
	op := &plan.Operation{Summary: summary, Spec: spec, Notes: notes}
	if v.Balancer != nil {
		op.LoadBalancerKind = v.Balancer.Kind
	}
	if wrote, _ := minor(spec.Source.Version); wrote > libraryMinor {
		op.AddNote(fmt.Sprintf("The data is of etcd 3.%d, and its new directory is made with the code of 3.%d. "+
			"Prefer a later kubectl-cp.", wrote, libraryMinor))
	}
	var absent []string
	for _, m := range v.machines {
		h := v.hostOf(m)
		if m.current && (h == nil || h.Disk == nil) {
			absent = append(absent, m.name)
		}
	}
	slices.Sort(absent)
	if len(absent) > 0 {
		list := strings.Join(absent, ", ")
		op.AddNote("You vouch that " + list + " will stay off. Pods that ran there will be started elsewhere.")
		op.NextSteps = append(op.NextSteps, "Keep "+list+" off the network until wiped. To stop a host that has "+
			"returned: "+v.Hints.CommandLine("etcd recover", "--fenced", "HOST"))
	}
	if v.Balancer == nil && !spec.ClusterAPI && len(spec.VacatedAddresses()) > 0 {
		op.AddNote("No load balancer is known (--lb). If you have one, you must change its backends yourself.")
	}
	op.NextSteps = append(op.NextSteps, v.growBack(spec)...)
	return op
}

func (v *survey) growBack(spec *Spec) []string {
	nodes, members := len(spec.Nodes()), 0
	for _, h := range spec.Hosts {
		if h.Member.Serves() {
			members++
		}
	}
	hadNodes, hadMembers := 0, 0
	for _, m := range v.machines {
		if m.current && (m.isNode || !spec.External) {
			hadNodes++
		}
		if m.current && len(m.peerURLs) > 0 {
			hadMembers++
		}
	}
	scale := func(replicas int, flags ...string) string {
		flags = append(flags, "--replicas", strconv.Itoa(replicas))
		if !slices.ContainsFunc(v.Hosts, v.isSpare) {
			flags = append(flags, "--add", "HOST,...")
		}
		return v.Hints.CommandLine("scale", flags...)
	}
	var steps []string
	if spec.External && members < hadMembers {
		steps = append(steps, "Grow etcd back: "+scale(hadMembers|1, "--etcd", "--set-aside-leftovers"))
	}
	switch {
	case nodes >= hadNodes:
	case spec.ClusterAPI:
		steps = append(steps, "Cluster API replaces the Machines once the Cluster is not paused. To follow that: "+
			v.Hints.CommandLine("health", "--watch"))
	case spec.External:
		steps = append(steps, "Grow the control plane back: "+scale(hadNodes))
	default:
		steps = append(steps, "Grow the control plane back: "+scale(hadNodes|1))
	}
	return steps
}

func (v *survey) isSpare(h cluster.Host) bool {
	inGroup := h.ControlPlaneGroup || h.EtcdGroup
	return inGroup && h.Disk != nil && !h.Disk.APIServer && h.Disk.Member == nil && h.InventoryName != v.Onto
}
