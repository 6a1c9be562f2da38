package restore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// startTimeout allows for pulling images, and for loading a large database.
	startTimeout = 6 * time.Minute
	// readTimeout allows for a host that reboots.
	readTimeout = 3 * time.Minute
)

type planner struct {
	*plan.State
	spec *Spec
}

// disk returns what the host has now, or nil if it cannot be read.
func (p planner) disk(h Host) *cluster.Disk {
	host := p.HostOf(h.Target)
	if host == nil {
		return nil
	}
	return host.Disk
}

// member returns the zero value for a host that has no member yet, or cannot be read.
func (p planner) member(h Host) cluster.MemberDisk {
	disk := p.disk(h)
	if disk == nil || disk.Member == nil {
		return cluster.MemberDisk{}
	}
	return *disk.Member
}

func (p planner) unread(h Host) bool    { return p.disk(h) == nil }
func (p planner) unswapped(h Host) bool { return p.member(h).RestoredBy != p.spec.ID }
func (p planner) runs(h Host) bool      { return h.stops() && (p.unread(h) || !p.disk(h).Stopped) }

// started also goes by the hosts, since a copy of the record may have missed its last write.
func (p planner) started() bool {
	runsOnNewData := func(h Host) bool { return !p.unswapped(h) && p.member(h).Running }
	members := p.spec.Members()
	return p.spec.HasStarted(&p.Op.Status) ||
		!slices.ContainsFunc(members, p.unswapped) && slices.ContainsFunc(members, runsOnNewData)
}

// Remaining reads from the hosts' disks how far the data has come, and from the Status what follows the start.
func (p planner) Remaining() ([]plan.Step, error) {
	err := p.CheckSameHosts()
	if err != nil {
		return nil, err
	}
	for _, h := range plan.Filter(p.spec.Hosts, p.unread) {
		wait := plan.WaitForState(h.Name + " cannot be read over SSH: " + p.HostOf(h.Target).SSH.Cause)
		return []plan.Step{wait[0].Within(readTimeout)}, nil
	}
	var steps []plan.Step
	if !p.started() {
		steps = slices.Concat(p.NotDone(p.prepare()), p.replaceData())
	}
	for _, h := range p.spec.Members() {
		if p.started() && p.unswapped(h) {
			return nil, p.Diverged("the data on %s is no longer the data that was put there", h.Name)
		}
	}
	return slices.Concat(steps, p.start(), p.NotDone(p.finish())), nil
}

func (p planner) prepare() []plan.Step {
	var steps []plan.Step
	if p.spec.Pause {
		steps = append(steps, plan.Step{Action: plan.PauseCluster, Title: "Pause the Cluster"})
	}
	for _, h := range p.spec.Hosts {
		if h.Member == New && p.spec.External {
			steps = append(steps, plan.Do(plan.RebuildMember, h.Target, "Set etcd up on %s from the backup"))
		}
		if h.APIServer == New {
			const title = "Set %s up with the backup's keys and manifests, and new certificates"
			steps = append(steps, plan.Do(plan.RebuildNode, h.Target, title))
		}
	}
	return steps
}

// replaceData stages before it stops anything wherever it can, so that the slow part costs no downtime.
func (p planner) replaceData() []plan.Step {
	var stage, stop, swap []plan.Step
	running := plan.Filter(p.spec.Hosts, p.runs)
	if len(running) > 0 {
		stop = []plan.Step{onHosts(plan.StopAll, "Stop the control plane on %s", running)}
	}
	title := "Copy the data to %s, beside its own, with the revision raised and marked compacted"
	if p.spec.Source.IsPresentData() {
		title = "Make a cluster of one from a copy of the data and the log of %s"
	}
	for _, h := range plan.Filter(p.spec.Members(), p.unswapped) {
		if !slices.Contains(p.member(h).Staged, p.spec.ID) {
			stage = append(stage, plan.Do(plan.StageData, h.Target, title))
		}
		swap = append(swap, plan.Do(plan.SwapData, h.Target, "Switch %s to the new data, and keep the old"))
	}
	if p.spec.Source.IsPresentData() {
		return slices.Concat(stop, stage, swap)
	}
	return slices.Concat(stage, stop, swap)
}

func onHosts(action plan.Action, title string, hosts []Host) plan.Step {
	return plan.Step{Action: action, Title: fmt.Sprintf(title, names(hosts)), Params: HostsParams{Hosts: hosts}}
}

func names(hosts []Host) string { return strings.Join(plan.Names(Targets(hosts)), ", ") }

// etcdServers is the new list for the apiservers, and empty if theirs can stay.
func (p planner) etcdServers() []string {
	members := p.spec.Members()
	isNew := func(h Host) bool { return h.Member == New || h.APIServer == New }
	if !p.spec.External || len(p.spec.LeavingMembers()) == 0 && !slices.ContainsFunc(p.spec.Hosts, isNew) {
		return nil
	}
	var urls []string
	for _, h := range members {
		// The address stands in for the plan's sake, until the member has been set up.
		urls = append(urls, cmp.Or(cmp.Or(p.member(h).ClientURLs...), h.Address))
	}
	return urls
}

func (p planner) start() []plan.Step {
	if len(p.spec.Members()) == 0 {
		return nil
	}
	var steps []plan.Step
	pending := !p.Done(plan.StartAll, "")
	if pending {
		hosts := plan.Filter(p.spec.Hosts, func(h Host) bool { return h.GetsData() || h.APIServer.Serves() })
		step := onHosts(plan.StartAll, "Start the control plane on %s", hosts)
		steps = append(steps, step.With(HostsParams{Hosts: hosts, EtcdServers: p.etcdServers()}))
	}
	for _, wait := range []plan.Step{
		plan.WaitFor("etcd", "Wait until etcd serves the new data", p.etcdProblem()),
		plan.WaitFor("api", "Wait until every apiserver is ready", p.apiProblem()),
	} {
		if pending || wait.Waiting != "" {
			steps = append(steps, wait.Within(startTimeout))
		}
	}
	return steps
}

func (p planner) endpoint(h Host) *cluster.Endpoint {
	i := slices.IndexFunc(p.Etcd.Endpoints, func(e cluster.Endpoint) bool { return e.Host == h.Name })
	if i < 0 {
		return nil
	}
	return &p.Etcd.Endpoints[i]
}

// etcdProblem demands that the members are one cluster, and that each has the raised revision.
func (p planner) etcdProblem() string {
	members := p.spec.Members()
	for _, h := range members {
		e := p.endpoint(h)
		switch {
		case e == nil:
			return "etcd does not run on " + h.Name + " yet"
		case !e.Answer.OK():
			return "etcd on " + h.Name + " does not answer: " + e.Answer.Cause
		case !e.Quorum.OK():
			return "etcd on " + h.Name + " has no quorum: " + e.Quorum.Cause
		case len(e.Members) != len(members) || e.ClusterID != p.endpoint(members[0]).ClusterID:
			return "etcd on " + h.Name + " is in another cluster than " + names(members)
		case e.Revision < p.member(h).RestoredRevision:
			return fmt.Sprintf("etcd on %s is at revision %d, and so does not use the new data", h.Name, e.Revision)
		}
	}
	return ""
}

func (p planner) apiProblem() string {
	for _, h := range p.spec.Nodes() {
		node := p.Node(h.Name)
		switch {
		case node == nil:
			return "the apiserver on " + h.Name + " does not run yet"
		case !node.APIServer.Probe.OK():
			return "the apiserver on " + h.Name + " is not ready: " + node.APIServer.Probe.Cause
		case !p.Done(plan.VerifyRestore, "") && !p.disk(h).ControllersRun:
			return "the controller manager or the scheduler on " + h.Name + " does not run yet"
		}
	}
	return ""
}

// finish is all that follows the start. None of it shows in a Snapshot, and each step is harmless to take twice.
func (p planner) finish() []plan.Step {
	steps := p.updateEndpoint()
	for _, h := range p.spec.Hosts {
		if h.APIServer == Retires || h.Member == Retires {
			title := "Reset %s, and set its old data and keys aside"
			if h.APIServer.Serves() {
				title = "Set the old etcd data of %s aside"
			}
			steps = append(steps, plan.Do(plan.RetireHost, h.Target, title))
		}
	}
	title := "Check that each control-plane host has its Node"
	leaving := p.spec.LeavingNodes()
	if len(leaving) > 0 {
		title = "Delete the Nodes of " + strings.Join(plan.Names(leaving), ", ") + ", and check those that stay"
	}
	steps = append(steps, plan.Step{Action: plan.ReconcileNodes, Title: title, Timeout: startTimeout})
	urls := p.etcdServers()
	if len(urls) > 0 {
		step := plan.Step{Action: plan.SetKubeadmEndpoints, Title: "Give kubeadm the new list of etcd members"}
		steps = append(steps, step.With(plan.EtcdServersParams{URLs: urls}))
	}
	if p.spec.Source.Location != "" || p.spec.Source.KeptBy != "" {
		steps = append(steps, plan.Step{Action: plan.RestartKubelets, Title: "Restart the workers' kubelets"})
	}
	const verify = "Verify that the Secrets can be read, and that the endpoint serves"
	return slices.Concat(steps, []plan.Step{{Action: plan.VerifyRestore, Title: verify}}, p.handBack())
}

// updateEndpoint comes first, so that a host that returns gets no request.
func (p planner) updateEndpoint() []plan.Step {
	vacated, added := p.spec.VacatedAddresses(), p.spec.NewNodes()
	if p.spec.ClusterAPI || len(vacated)+len(added) == 0 { // A provider keeps its own load balancer.
		return nil
	}
	var changes []string
	if len(added) > 0 {
		changes = append(changes, "add "+names(added))
	}
	if len(vacated) > 0 {
		changes = append(changes, "remove "+strings.Join(plan.Names(vacated), ", "))
	}
	return []plan.Step{
		{Action: plan.ReplaceBackends, Title: "In the load balancer, " + strings.Join(changes, ", and ")},
		{
			Action: plan.UpdateClients,
			Title:  "Point the API's clients at " + names(p.spec.Nodes()),
			Params: plan.ClientsParams{Serving: Targets(p.spec.Nodes()), Removed: vacated, BestEffort: true},
		},
	}
}

// handBack leaves Cluster API as many Machines as there are nodes. It refuses to scale or to remediate while it has
// Machines without members, and replaces those that are being deleted.
func (p planner) handBack() []plan.Step {
	var steps []plan.Step
	for _, t := range p.spec.LeavingNodes() {
		if t.Machine != "" {
			steps = append(steps, plan.Do(plan.DeleteLostMachine, t, "Delete the Machine of %s"))
		}
	}
	if p.spec.Pause {
		steps = append(steps, resumeCluster())
	}
	return steps
}

func resumeCluster() plan.Step {
	return plan.Step{Action: plan.ResumeCluster, Title: "Resume the Cluster"}
}

// Gate does not ask for health, which is what the operation is there to bring back.
func (p planner) Gate(step plan.Step) error {
	switch step.Action {
	case plan.StopAll:
		return p.gateStillNoQuorum()
	case plan.StageData:
		return checkVersion(step.Target.Name, p.member(p.spec.Host(step.Subject)).Version, p.spec.Source.Version)
	case plan.SwapData, plan.StartAll:
		return p.gateOldClusterStopped(step)
	}
	return nil
}

// gateStillNoQuorum keeps a recovery from discarding the writes of members that have come back meanwhile.
func (p planner) gateStillNoQuorum() error {
	for _, h := range p.spec.Members() {
		e := p.endpoint(h)
		if p.spec.Source.IsPresentData() && e != nil && e.Quorum.OK() {
			return p.Diverged("etcd on %s has a quorum again, so nothing needs to be recovered", h.Name)
		}
	}
	return nil
}

// gateOldClusterStopped lets no old member or apiserver run beside a new one.
func (p planner) gateOldClusterStopped(step plan.Step) error {
	for _, h := range p.spec.Hosts {
		mayRun := p.started() && (h.GetsData() || h.APIServer.Serves())
		if p.runs(h) && !mayRun {
			return plan.Refuse("Find out what starts it.", "the old control plane still runs on %s", h.Name)
		}
		if step.Action == plan.StartAll && h.GetsData() && p.unswapped(h) {
			return plan.Refuse("", "%s does not have the new data", h.Name)
		}
	}
	return nil
}

// Rollback puts the old data back and starts what was stopped, unless a member may have run on the new data.
func (p planner) Rollback() []plan.Step {
	if p.started() {
		return nil
	}
	hosts := plan.Filter(p.spec.Hosts, func(h Host) bool {
		return !p.unread(h) && len(p.StillConfirmed([]plan.Target{h.Target})) > 0
	})
	var steps []plan.Step
	for _, h := range hosts {
		member := p.member(h)
		if !p.unswapped(h) || slices.Contains(slices.Concat(member.Staged, member.Kept), p.spec.ID) {
			steps = append(steps, plan.Do(plan.PutDataBack, h.Target, "Leave %s with the data that it had"))
		}
	}
	hosts = plan.Filter(hosts, func(h Host) bool { return h.stops() && !h.WasStopped })
	if p.Op.Status.HasBegun("", plan.StopAll) && !p.Done(plan.StartAgain, "") && len(hosts) > 0 {
		steps = append(steps, onHosts(plan.StartAgain, "Start the control plane on %s again", hosts))
	}
	if p.awaitsResume() && !p.inheritsStop() {
		steps = append(steps, resumeCluster())
	}
	return steps
}

func (p planner) awaitsResume() bool {
	return p.Op.Status.HasBegun("", plan.PauseCluster, plan.ResumeCluster) && !p.Done(plan.ResumeCluster, "")
}

// inheritsStop is true if an earlier operation had stopped a host, so that a rollback cannot bring the cluster back.
func (p planner) inheritsStop() bool {
	return slices.ContainsFunc(p.spec.Hosts, func(h Host) bool {
		return h.WasStopped && (h.APIServer == Stays || h.Member == Stays)
	})
}

func (p planner) Incomplete() string {
	const finish = ", and the same command finishes the job"
	rebuilt := plan.Filter(p.spec.Hosts, func(h Host) bool {
		return p.Begun(h.Target, plan.RebuildNode, plan.RebuildMember)
	})
	unread := plan.Filter(p.spec.Hosts, p.unread)
	switch {
	case p.started() && p.awaitsResume():
		return "etcd may be running on the new data, the Cluster is paused" + finish
	case p.started():
		return "etcd may be running on the new data" + finish
	case len(rebuilt) > 0:
		return names(rebuilt) + " has the cluster's keys" + finish
	case len(unread) > 0 && p.Op.Status.HasBegun("", plan.StopAll):
		return names(unread) + " cannot be read and may still be stopped" + finish
	case p.inheritsStop():
		return "the control plane is stopped, as an earlier run left it" + finish
	}
	return ""
}
