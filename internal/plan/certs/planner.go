package certs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

type planner struct {
	*plan.State
	spec *Spec
}

// Remaining renews every node's files before it restarts any. With its peers' certificates expired,
// a node could not become ready.
func (p planner) Remaining() ([]plan.Step, error) {
	why := p.BalancerUnknown()
	if why != "" {
		return plan.WaitForState(why), nil
	}
	err := p.CheckSameHosts()
	if err != nil {
		return nil, err
	}
	restarts := plan.ForEach(p.Scope.Restarting, p.restart)
	if len(restarts) > 0 {
		return append(plan.ForEach(p.spec.Renewing, p.renewFiles), restarts...), nil
	}
	for _, t := range slices.Concat(p.Scope.Restarting, p.spec.Skipped) {
		node := p.Node(t.Name)
		if node == nil {
			continue
		}
		expiry := rollout.EarliestRenewableExpiry(node)
		if !expiry.IsZero() && expiry.Before(p.spec.ValidUntil) {
			return nil, cannotRenew(node, p.spec.ValidUntil)
		}
	}
	return nil, nil
}

func (p planner) renewFiles(n Node) []plan.Step {
	if p.Done(plan.RenewCertificates, n.Target.Name) {
		return nil
	}
	params := plan.RenewalParams{BackupID: n.BackupID}
	node := p.Node(n.Target.Name)
	if node != nil {
		params.Due = dueFiles(node, p.spec.ValidUntil)
	}
	step := plan.Do(plan.RenewCertificates, n.Target, "Renew the certificates on %s with kubeadm")
	return []plan.Step{step.With(params)}
}

func (p planner) restart(t plan.Target) []plan.Step {
	if p.Done(plan.EndRenewal, t.Name) {
		return nil
	}
	restart := plan.Maintenance{
		Target:   t,
		Pending:  !p.Done(plan.RestartControlPlane, t.Name),
		Recovery: plan.WaitOn("renewed", t, "Wait until %s is ready, and serves the new certificates", p.problem(t)),
	}
	if restart.Pending {
		const title = "Restart the apiserver, the controller manager and the scheduler on %s"
		restart.Work = []plan.Step{plan.Do(plan.RestartControlPlane, t, title)}
	}
	return append(p.Interrupt(restart), plan.Do(plan.EndRenewal, t, "Mark the renewal of %s as finished"))
}

// problem says what keeps a restarted node from being ready and serving the files on its disk.
func (p planner) problem(t plan.Target) string {
	node := p.Node(t.Name)
	if node == nil || !p.Reachable(t) {
		return "it cannot be read"
	}
	problem := cmp.Or(
		componentProblem("kube-apiserver", node.APIServer),
		componentProblem("kube-controller-manager", node.ControllerManager),
		componentProblem("kube-scheduler", node.Scheduler),
		p.LapsedLease(),
	)
	if problem != "" {
		return problem
	}
	certificates := []served{servedByAPIServer(node)}
	// etcd reads its files at each handshake, and needs no restart.
	member := p.Members.OnHost(t.Name)
	if member != nil && member.Endpoint != nil && !p.Etcd.External {
		certificates = append(certificates, served{"etcd", "/etcd/server.crt", member.Endpoint.Certificate})
	}
	for _, s := range certificates {
		if s.certificate == nil {
			return "the certificate that " + s.component + " serves cannot be read"
		}
		if s.isOutdated(node) {
			return s.component + " still serves a certificate that expires on " + date(s.certificate.NotAfter)
		}
	}
	return ""
}

func componentProblem(name string, c cluster.Component) string {
	if c.Probe.OK() {
		return ""
	}
	problem := name + " is not ready: " + c.Probe.Cause
	if c.Pod != nil && c.Pod.Waiting != "" {
		problem += fmt.Sprintf(" (%s, last exit code %d)", c.Pod.Waiting, c.Pod.ExitCode)
	}
	return problem
}

// Gate does not ask for health, since expired certificates make a cluster unhealthy. It only keeps the API up.
func (p planner) Gate(step plan.Step) error {
	err := gateSameCluster(p.State)
	if err != nil {
		return err
	}
	why := p.BalancerUnknown()
	if why != "" {
		return plan.Refuse("Check its settings, or go on without it: --lb none", "%s", why)
	}
	apiIsUp := slices.ContainsFunc(p.Nodes, func(n cluster.Node) bool { return n.APIServer.Probe.OK() })
	if step.Has(plan.DisablesBackend) && !apiIsUp {
		return nil
	}
	return p.CheckEffects(step)
}

// gateSameCluster refuses an inventory whose hosts belong to another cluster than the kubeconfig.
func gateSameCluster(s *plan.State) error {
	isOtherCluster := func(f health.Finding) bool { return f.Check == health.CheckInventory }
	return plan.GateHealth(plan.Filter(s.Report.Blockers(), isOtherCluster))
}

func (p planner) Rollback() []plan.Step {
	backInService := func(t plan.Target) []plan.Step { return p.EndInterruption(t, false) }
	return plan.ForEach(p.StillConfirmed(p.Scope.Restarting), backInService)
}

func (p planner) Incomplete() string {
	names := plan.Names(p.spec.InProgress(&p.Op.Status))
	if len(names) == 0 {
		return ""
	}
	return "the renewal of " + strings.Join(names, ", ") + " has begun, and the same command finishes it"
}
