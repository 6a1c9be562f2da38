package plan

import (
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

// RenewalPolicy says which certificates are due, and what renewing them gives.
type RenewalPolicy struct {
	// Within is how long a certificate must still last for it not to be due.
	Within time.Duration
	// Lifetime is how long a new certificate lasts.
	Lifetime time.Duration
	// AllowShort accepts new certificates that are due at once.
	AllowShort bool
}

// RenewIntent binds those of the named nodes that a renewal would help. Unhealthy ones come first,
// since restarting them costs nothing.
func RenewIntent(s *cluster.Snapshot, names []string, policy RenewalPolicy, options health.Options) (*Intent, error) {
	longest := policy.Lifetime - rollout.MinimumLifetime
	if policy.Within > longest && !policy.AllowShort {
		return nil, refuse("Lower --certs-within. To renew them once all the same, add --allow-short-max-age.",
			"kubeadm makes certificates for %s, so a new one would expire within %s too, and every run would restart the nodes",
			rollout.FormatAge(policy.Lifetime), rollout.FormatAge(policy.Within))
	}
	due := s.Time.Add(policy.Within)
	intent := &Intent{Kind: RenewCertificates, After: s.Time.Add(min(policy.Within, longest))}
	for _, name := range names {
		t, host, node := Bind(s, name), s.Host(name), s.Node(name)
		if host == nil || !host.SSH.OK() {
			return nil, refuse("List it in the inventory, and check its SSH access.", "%s cannot be read over SSH", name)
		}
		if len(DueFiles(node, due)) == 0 && host.Renewal == nil && !servesOlder(node, servedByAPIServer(node)) {
			intent.Staying = append(intent.Staying, t)
			continue
		}
		t.Unhealthy = !node.APIServer.Probe.OK()
		if host.Renewal != nil && host.Renewal.BackendEnabled && t.Backend != nil {
			t.Backend.Enabled, t.Drained = true, false // The drain is that of the run that was killed.
		}
		intent.Repointed = append(intent.Repointed, t)
	}
	if len(intent.Repointed) == 0 {
		return nil, cannotRenew(s.Node(names[0]), due)
	}
	intent.Summary = "renew the certificates of " + strings.Join(Names(intent.Repointed), ", ")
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

// DueFiles lists the node's certificate files that expire before a time, and that kubeadm can renew.
func DueFiles(node *cluster.Node, before time.Time) []string {
	var files []string
	for _, c := range node.Certificates {
		if !c.Served && !c.Unmanaged && !c.ExternalCA && c.NotAfter.Before(before) {
			files = append(files, c.Name)
		}
	}
	return files
}

// cannotRenew explains a certificate that expires before a time, and that kubeadm leaves as it is.
func cannotRenew(node *cluster.Node, before time.Time) error {
	for _, c := range node.Certificates {
		if c.ExternalCA && c.NotAfter.Before(before) {
			return refuse("Have your CA sign a new one (kubeadm certs generate-csr), and put it in place.",
				"%s on %s expires on %s, and kubeadm cannot renew it, since the key of its CA is not on the host",
				c.Name, node.Name, c.NotAfter.UTC().Format(time.DateOnly))
		}
	}
	return refuse("See which: kubeadm certs check-expiration, there. A file that kubeadm does not manage needs its own tool.",
		"a certificate on %s expires on %s, and kubeadm does not renew it",
		node.Name, rollout.EarliestRenewableExpiry(node).UTC().Format(time.DateOnly))
}

// servedCertificate is what a program presents, and the end of the path of the file that it should present.
type servedCertificate struct {
	program, file string
	*cluster.Certificate
}

func servedByAPIServer(node *cluster.Node) servedCertificate {
	served := servedCertificate{program: "kube-apiserver", file: "/apiserver.crt"}
	if i := slices.IndexFunc(node.Certificates, func(c cluster.Certificate) bool { return c.Served }); i >= 0 {
		served.Certificate = &node.Certificates[i]
	}
	return served
}

// servesOlder reports whether a program has yet to load the certificate that is on its node's disk.
func servesOlder(node *cluster.Node, served servedCertificate) bool {
	return served.Certificate != nil && slices.ContainsFunc(node.Certificates, func(stored cluster.Certificate) bool {
		return !stored.Unmanaged && strings.HasSuffix(stored.Name, served.file) && served.NotAfter.Before(stored.NotAfter)
	})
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
	for _, t := range slices.Concat(r.Repointed, r.Staying) {
		node := r.Node(t.Name)
		if node != nil && !rollout.EarliestRenewableExpiry(node).IsZero() && rollout.EarliestRenewableExpiry(node).Before(r.After) {
			return nil, cannotRenew(node, r.After)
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
		cluster.Component
	}{
		{"kube-apiserver", node.APIServer},
		{"kube-controller-manager", node.ControllerManager},
		{"kube-scheduler", node.Scheduler},
	} {
		if c.Probe.OK() {
			continue
		}
		fault := c.name + " is not ready: " + c.Probe.Cause
		if c.Pod != nil && c.Pod.Waiting != "" {
			fault += fmt.Sprintf(" (%s, last exit code %d)", c.Pod.Waiting, c.Pod.ExitCode)
		}
		return fault
	}
	all := []servedCertificate{servedByAPIServer(node)}
	// etcd reads its files at each handshake, and needs no restart.
	if member := r.members.OnHost(t.Name); member != nil && member.Endpoint != nil && !r.Etcd.External {
		all = append(all, servedCertificate{"etcd", "/etcd/server.crt", member.Endpoint.Certificate})
	}
	for _, served := range all {
		if served.Certificate == nil {
			return "the certificate that " + served.program + " serves cannot be read"
		}
		if servesOlder(node, served) {
			return fmt.Sprintf("%s still serves a certificate that expires on %s",
				served.program, served.NotAfter.UTC().Format(time.DateOnly))
		}
	}
	return ""
}

// Gate is narrow, since expired certificates make a cluster sick. It only keeps the API up.
func (r renewal) Gate(step Step) error {
	if err := blocked(r.otherCluster()); err != nil {
		return err
	}
	if why := r.poolUnseen(); why != "" {
		return refuse("Check its settings, or go on without it: --lb none", "%s", why)
	}
	if step.Action == Restart && len(r.Nodes) > 1 {
		return r.gateAPIServers(do(StopAPIServer, *step.On, "%s"))
	}
	if step.Action == Withdraw && !slices.ContainsFunc(r.Nodes, func(n cluster.Node) bool { return n.APIServer.Probe.OK() }) {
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
