package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// UpgradeOptions say how a cluster is upgraded.
type UpgradeOptions struct {
	upgrade.Options
	Settings inspect.Settings
	// Templates are those of [machines.UpgradeRequest].
	Templates map[string]string
}

// Versions returns the version of everything, and what could come next.
func (c *Cluster) Versions(ctx context.Context) (upgrade.Overview, error) {
	s := c.Observe(ctx, operation.View{SkipBalancer: true})
	if s.Distribution != nil {
		return upgrade.Overview{}, health.RefuseDistribution(s.Distribution.Name)
	}
	if err := c.requireAPI(s); err != nil {
		return upgrade.Overview{}, err
	}
	survey, _, err := inspect.Inspector{Clients: c.Set, Snapshot: s}.Versions(ctx)
	return upgrade.Describe(s, survey, c.Hints()), err
}

func (c *Cluster) requireAPI(s *cluster.Snapshot) error {
	if c.API != nil && s.API != nil && s.API.Answer.OK() {
		return nil
	}
	refusal := &health.Refusal{
		Reason: "the cluster's API cannot be read", Hint: "See why: " + c.Hints().CommandLine("health"),
	}
	if s.API != nil {
		refusal.Reason += ": " + s.API.Answer.Cause
	}
	return refusal
}

// Upgrade is the request of cp-upgrade.
func (c *Cluster) Upgrade(r upgrade.Request, o UpgradeOptions) operation.Request {
	decide := func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		if err := c.requireAPI(s); err != nil {
			return nil, err
		}
		in := inspect.Inspector{Settings: o.Settings, Clients: c.Set, Snapshot: s}
		survey, config, err := in.Versions(ctx)
		if err == nil {
			err = in.SurveyAPI(ctx, &survey)
		}
		switch {
		case err != nil:
			return nil, err
		case c.Hosts == nil:
			return c.upgradeMachines(ctx, s, survey, r, o)
		case config == nil:
			return nil, plan.Refuse("", "it has no ConfigMap kubeadm-config, so kubeadm cannot upgrade it")
		}
		return c.upgradeNodes(ctx, in, survey, config, r, o)
	}
	return operation.Request{Decide: decide, View: operation.View{Detours: true, Groups: c.Hosts == nil}}
}

func (c *Cluster) upgradeNodes(
	ctx context.Context, in inspect.Inspector, survey upgrade.Survey, config *kubeadm.Config,
	r upgrade.Request, o UpgradeOptions,
) (*plan.Operation, error) {
	s := in.Snapshot
	workers, err := in.Workers(ctx)
	if err != nil {
		return nil, err
	}
	hosts := upgrade.Hosts{Workers: survey.Upgraded(r, workers)}
	// The pods of a node that is done need not be drainable.
	isDone := func(name string) bool {
		node := s.Node(name)
		return r.Etcd == "" && node.KubeletVersion == r.To && upgrade.ManifestsProblem(node, r.To) == ""
	}
	nodes := in.NodeTargets(func(name string) bool { return !isDone(name) })
	bound, notes, undrainable := preflight.Turns(ctx, in, slices.Concat(nodes, hosts.Workers), r.To != "")
	hosts.Nodes = slices.Concat(bound[:len(nodes)], in.NodeTargets(isDone))
	if s.Etcd.External && r.Etcd != "" {
		for _, member := range s.Membership().Members {
			t := plan.BindMember(member)
			if member.Host != "" {
				t = plan.Bind(s, member.Host)
			}
			hosts.Members = append(hosts.Members, t)
		}
	}
	in.SurveyHosts(ctx, &survey, config, hosts, r)
	op, err := upgrade.New(s, survey, hosts, r, o.Options, c.Hints())
	if err != nil || undrainable != nil {
		return nil, joinRefusals(err, undrainable)
	}
	op.AddNote(notes...)
	op.NextSteps = append(op.NextSteps, c.tellInstaller(config, r)...)
	return op, nil
}

// joinRefusals reports the findings of both at once. One of the two errors is not nil.
func joinRefusals(first, second error) error {
	a, isRefusal := errors.AsType[*health.Refusal](first)
	b, isRefusalToo := errors.AsType[*health.Refusal](second)
	if isRefusal && isRefusalToo {
		a.Findings = append(a.Findings, b.Findings...)
	}
	return cmp.Or(first, second)
}

// tellInstaller says what keeps Kubespray or KubeKey from installing the old version at its next run.
func (c *Cluster) tellInstaller(config *kubeadm.Config, r upgrade.Request) []string {
	var tool, place string
	keys := [2]string{"kube_version", "etcd_version"}
	switch format := c.Hosts.Inventory.Format; {
	case format == inventory.KubeKeyV3:
		tool, place, keys = "KubeKey", "the Cluster file", [2]string{"spec.kubernetes.version", ""}
	case format == inventory.Ansible, format == inventory.Discovered && config.PKI() == "/etc/kubernetes/ssl":
		tool, place = "Kubespray", "group_vars"
	case format == inventory.KubeKeyV4 || config.EndpointHost() == "lb.kubesphere.local":
		tool, place = "KubeKey", "its config.yaml"
	default:
		return nil
	}
	var settings []string
	for i, version := range []string{r.To, r.Etcd} {
		if version == "" || keys[i] == "" {
			continue
		}
		version = strings.TrimPrefix(version, "v")
		if tool == "KubeKey" { // Kubespray has taken versions without the v since 2.28.
			version = "v" + version
		}
		settings = append(settings, keys[i]+": "+version)
	}
	if len(settings) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("If %s manages this cluster, set %s in %s before it runs again, "+
		"or it would install the old version.", tool, strings.Join(settings, " and "), place)}
}

func (c *Cluster) upgradeMachines(
	ctx context.Context, s *cluster.Snapshot, survey upgrade.Survey, r upgrade.Request, o UpgradeOptions,
) (*plan.Operation, error) {
	if c.Cluster == nil || s.ControlPlane == nil {
		return nil, plan.Refuse("For a kubeadm cluster, give --ssh or -i FILE.",
			"no KubeadmControlPlane manages its control plane")
	}
	owners, err := c.Cluster.VersionOwners(ctx)
	if err != nil {
		return nil, err
	}
	// The report comes first, so that whoever has to make the edit in Git knows that the cluster is ready for it.
	report, err := upgrade.Readiness(s, survey, r, c.Hints())
	if err != nil {
		return nil, err
	}
	request := machines.UpgradeRequest{
		To: r.To, Templates: o.Templates, ControlPlaneOnly: r.ControlPlaneOnly, Backup: o.Backup,
	}
	op, err := machines.Upgrade(s, owners, request, c.Hints())
	if err != nil {
		return nil, err
	}
	op.Readiness = report
	for _, owner := range owners {
		if template := request.TemplateFor(owner); template != "" {
			if err := c.Cluster.CheckTemplate(ctx, owner, template); err != nil {
				return nil, plan.Refuse("Copy the present template, and give the copy the new image.", "%v", err)
			}
		}
	}
	for _, deployment := range op.Spec.(*machines.UpgradeSpec).Workers {
		if _, err := inspect.PodHandovers(ctx, c.API, s.Group(deployment.UID).Machines, true); err != nil {
			return nil, adviseOnHandover(err)
		}
	}
	if slices.ContainsFunc(survey.Addons, func(a upgrade.Addon) bool { return a.Name == upgrade.CoreDNS }) {
		op.NextSteps = append(op.NextSteps,
			"Cluster API leaves CoreDNS as it is, unless clusterConfiguration.dns.imageTag changes.")
	}
	return op, c.PlanHandovers(ctx, op, s, false)
}

// adviseOnHandover replaces a hint that is meant for cp-rollout.
func adviseOnHandover(err error) error {
	if refusal, ok := errors.AsType[*inspect.PodsRefusal](err); ok {
		refusal.Refusal.Hint = "Add --control-plane-only. Then install the eviction guard, " +
			"which holds each drain until its handovers have ended, and edit the MachineDeployment."
	}
	return err
}
