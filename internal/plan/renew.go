package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// RenewCertificates renews kubeadm's certificates in place. It must work when the API does not, so
// it keeps no record there: a note on each host says that its renewal is unfinished.
const RenewCertificates Kind = "RenewCertificates"

// RenewIntent binds the nodes whose certificates are to outlast until. The sick come first, since restarting them costs nothing.
func RenewIntent(s *cluster.Snapshot, names []string, until time.Time, options health.Options) (*Intent, error) {
	intent := &Intent{Kind: RenewCertificates, Summary: "renew the certificates of " + strings.Join(names, ", "), After: until}
	for _, name := range names {
		t, host := Bind(s, name), s.Host(name)
		if host == nil || !host.SSH.OK() {
			return nil, refuse("List it in the inventory, and check its SSH access.", "%s cannot be read over SSH", name)
		}
		if t.Unhealthy = !s.Node(name).APIServer.Live.OK(); host.Renewal != nil && host.Renewal.Pooled && t.Backend != nil {
			t.Backend.Enabled, t.Drained = true, false // The drain is that of the run that was killed.
		}
		intent.Repointed = append(intent.Repointed, t)
	}
	last := func(t Target) int {
		return slices.Index([]bool{t.Unhealthy, s.Host(t.Name).Renewal != nil, true}, true)
	}
	slices.SortStableFunc(intent.Repointed, func(a, b Target) int { return last(a) - last(b) })
	if len(s.Nodes) == 1 {
		intent.Notes = []string{"There is only one apiserver, so the API is down for some seconds while it restarts."}
	} else {
		intent.through(s, true)
	}
	intent.Afterwards = []string{"Copies of admin.conf, such as ~/.kube/config, still hold the old certificate."}
	return intent, blocked(newBase(intent, s, options).otherCluster())
}

func (b base) otherCluster() []health.Finding {
	return slices.DeleteFunc(b.report.Blockers(), func(f health.Finding) bool { return f.Check != health.CheckInventory })
}

type renewal struct{ base }

// Remaining renews every node's files before it restarts any: with its peers' certificates expired, a node could not become ready.
func (r renewal) Remaining() ([]Step, error) {
	if why := r.poolUnseen(); why != "" {
		return []Step{Blind(why)}, nil
	}
	var files, restarts []Step
	for _, t := range r.Repointed {
		if err := r.otherHost(t); err != nil {
			return nil, err
		}
		if !r.done(Renew, t.Name) {
			files = append(files, do(Renew, t, "Renew the certificates on %s with kubeadm"))
		}
		if !r.done(EndRenewal, t.Name) {
			restarts = append(restarts, r.restart(t)...)
		}
	}
	if len(restarts) > 0 {
		return slices.Concat(files, restarts), nil
	}
	for _, t := range r.Repointed {
		if node := r.Node(t.Name); node != nil && !rollout.Renewable(node).IsZero() && rollout.Renewable(node).Before(r.After) {
			return nil, refuse("Lower --certs-within, or raise kubeadm's certificateValidityPeriod. A file that kubeadm does not manage needs its own tool.",
				"the renewal is complete, and a certificate on %s still ends on %s", t.Name, rollout.Renewable(node).UTC().Format(time.DateOnly))
		}
	}
	return nil, nil
}

func (r renewal) restart(t Target) []Step {
	var steps []Step
	restarted := r.done(Restart, t.Name)
	if !restarted {
		steps = append(r.withdraw(t), do(Restart, t, "Restart the apiserver, the controller manager and the scheduler on %s"))
	}
	if fault := r.unrenewed(t); !restarted || fault != "" {
		steps = append(steps, await("renewed", t, "Wait until %s is ready, and serves the new certificates", fault).within(settleLimit))
	}
	if t.Backend != nil && t.Backend.Enabled && !t.Drained {
		steps = append(steps, r.promote(t, !restarted)...)
	}
	return append(steps, do(EndRenewal, t, "Clear the note of the renewal on %s"))
}

// unrenewed holds what a node serves against the files on its disk.
func (r renewal) unrenewed(t Target) string {
	node := r.Node(t.Name)
	if node == nil || !r.reachable(t) {
		return "it cannot be read"
	}
	for _, c := range []struct {
		name string
		live cluster.Answer
	}{{"kube-apiserver", node.APIServer.Live}, {"kube-controller-manager", node.ControllerManager.Live}, {"kube-scheduler", node.Scheduler.Live}} {
		if !c.live.OK() {
			return c.name + " is not ready: " + c.live.Cause
		}
	}
	find := func(match func(cluster.Certificate) bool) *cluster.Certificate {
		if i := slices.IndexFunc(node.Certificates, match); i >= 0 {
			return &node.Certificates[i]
		}
		return nil
	}
	stale := func(program, file string, served *cluster.Certificate) string {
		switch stored := find(func(c cluster.Certificate) bool { return strings.HasSuffix(c.Name, file) }); {
		case served == nil:
			return "the certificate that " + program + " serves cannot be read"
		case served.NotAfter.Before(r.After) && (stored == nil || served.NotAfter.Before(stored.NotAfter)):
			return fmt.Sprintf("%s still serves a certificate that ends on %s", program, served.NotAfter.UTC().Format(time.DateOnly))
		}
		return ""
	}
	fault := stale("kube-apiserver", "/apiserver.crt", find(func(c cluster.Certificate) bool { return c.Served }))
	if seat := r.members.On(t.Name); seat != nil && seat.Endpoint != nil && !r.Etcd.External { // etcd reads its files at each handshake, and needs no restart.
		return cmp.Or(fault, stale("etcd", "/etcd/server.crt", seat.Endpoint.Certificate))
	}
	return fault
}

// Gate is narrow, since expired certificates make a cluster sick. It only keeps the API up.
func (r renewal) Gate(step Step) error {
	if err := blocked(r.otherCluster()); err != nil {
		return err
	}
	if step.Action == Restart && len(r.Nodes) > 1 {
		return r.gateAPIServers(do(StopAPIServer, *step.On, "%s"))
	}
	if step.Action == Withdraw && !slices.ContainsFunc(r.Nodes, func(n cluster.Node) bool { return n.APIServer.Live.OK() }) {
		return nil
	}
	return r.gatePool(step)
}

func (r renewal) Unwind() []Step {
	var steps []Step
	for _, t := range r.stillOurs(r.Repointed) {
		steps = append(steps, r.reinstate(t, false)...)
	}
	return steps
}

func (r renewal) InFlight() string {
	var names []string
	for _, t := range r.Repointed {
		if r.begun(t, Renew) && !r.done(EndRenewal, t.Name) {
			names = append(names, t.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "the renewal of " + strings.Join(names, ", ") + " has begun, and the same command finishes it"
}
