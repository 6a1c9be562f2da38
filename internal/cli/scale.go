package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// mostReplicas is far above any real control plane, and stops a slip of the finger.
const mostReplicas = 99

type scaleOptions struct {
	*access
	consent
	request scale.Request
	hosts   hostOptions
	abort   bool
}

func (a *app) scaleCommand() *cobra.Command {
	o := &scaleOptions{}
	command := &cobra.Command{
		Use:   "scale [CLUSTER] --replicas N",
		Short: "Add or remove control-plane nodes, without losing quorum",
		Long: `Add or remove control-plane nodes, without losing quorum.

It needs a healthy control plane, shows its plan, and asks first. The oldest nodes leave, unless
you choose others. If it is interrupted, the same command finishes the job.

CLUSTER is a Cluster API Cluster. With none, it means the kubeconfig's own cluster if that manages
itself, and otherwise the namespace's only Cluster.

With -i it scales a kubeadm cluster over SSH, with the spare hosts of the group kube_control_plane.
With --etcd as well it scales an external etcd; with no count, to match the group etcd.

Exit codes: 0 done or nothing to do, 1 refused, declined or failed, 2 wrong usage.`,
		Example: a.examples(`
# See what growing to five would do
cp-scale prod --replicas 5 --dry-run

# Shrink, and let a sick node be one of those that leave
cp-scale prod --replicas 3 --prefer-unhealthy

# Swap a kubeadm node for a spare host, behind HAProxy
cp-scale -i inventory.yaml --replicas 3 --remove cp2 --lb-host lb1,lb2

# Make an external etcd match the inventory
cp-scale -i inventory.yaml --etcd`),
		Args: optionalArgument,
		RunE: func(command *cobra.Command, args []string) error { return o.run(command.Context(), args) },
	}
	flags := command.Flags()
	flags.IntVar(&o.request.Replicas, "replicas", 0, "The count `N` at the end")
	flags.StringSliceVar(&o.request.Remove, "remove", nil, "These `NODES` must be among those that leave")
	flags.BoolVar(&o.request.PreferUnhealthy, "prefer-unhealthy", false, "Remove sick nodes before old ones")
	flags.Var(oneOf(&o.request.Order, scale.Oldest, scale.Balanced), "order", "The `RULE` for who leaves: oldest, or balanced across zones")
	flags.BoolVar(&o.request.MarkOnly, "mark-only", false, "Mark the Machines that are to leave, and leave the count to a commit in Git")
	flags.BoolVar(&o.request.IgnoreGitOps, "ignore-gitops", false, "Write the count although Argo CD, Flux or Helm owns it")
	flags.BoolVar(&o.request.ExternalEtcd, "etcd", false, "Scale the external etcd rather than the nodes")
	flags.BoolVar(&o.request.AllowEven, "allow-even", false, "Accept an even count of nodes that run etcd")
	o.hosts.addFlags(flags, true)
	flags.BoolVar(&o.abort, "abort", false, "Give an unfinished operation up, and undo what can safely be undone")
	o.addFlags(command, time.Hour)
	o.access = a.newAccess(command)
	return command
}

func (o *scaleOptions) validate() error {
	r, counted := &o.request, o.flags.Changed("replicas")
	for i := range r.Remove {
		r.Remove[i] = strings.TrimSpace(r.Remove[i])
	}
	switch {
	case o.abort && (counted || len(r.Remove) > 0):
		return usagef("--abort takes no --replicas and no --remove")
	case o.abort:
	case !counted && !r.ExternalEtcd:
		return usagef("--replicas is required: it is the count at the end")
	case counted && (r.Replicas < 1 || r.Replicas > mostReplicas):
		return usagef("--replicas must be between 1 and %d", mostReplicas)
	case o.flags.Changed("remove") && (len(r.Remove) == 0 || slices.Contains(r.Remove, "")):
		return usagef("--remove has an empty name") // An unset shell variable must not mean "the oldest".
	case r.MarkOnly && r.IgnoreGitOps:
		return usagef("--mark-only leaves the count alone and --ignore-gitops writes it; choose one")
	}
	return nil
}

// arguments spells the request so that equal requests read the same.
func (o *scaleOptions) arguments() []string {
	var args []string
	r := o.request
	if r.Replicas > 0 {
		args = append(args, "--replicas", strconv.Itoa(r.Replicas))
	}
	if len(r.Remove) > 0 {
		args = append(args, "--remove", strings.Join(slices.Compact(slices.Sorted(slices.Values(r.Remove))), ","))
	}
	if r.Order != scale.Oldest {
		args = append(args, "--order", string(r.Order))
	}
	for _, flag := range []string{"etcd", "allow-even", "prefer-unhealthy", "mark-only", "ignore-gitops"} {
		if on, _ := o.flags.GetBool(flag); on {
			args = append(args, "--"+flag)
		}
	}
	return args
}

func (o *scaleOptions) run(ctx context.Context, args []string) error {
	if err := o.validate(); err != nil {
		return err
	}
	s, err := o.open(args)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := o.matchFlags(s); err != nil {
		return err
	}
	world := &action.World{Set: s.Set, Settings: o.hosts.settings}
	if world.Snapshots, err = o.hosts.snapshots.place(o.app); err != nil {
		return err
	}
	op := &operation{session: s, consent: o.consent, world: world, verb: "scale", request: o.arguments(), manner: spell(o.hosts.flags), abort: o.abort}
	op.decide = func(ctx context.Context, snapshot *cluster.Snapshot) (*plan.Intent, string, error) {
		return o.decide(ctx, op, snapshot)
	}
	return op.run(ctx, s.findChanged)
}

// matchFlags refuses the flags of the one kind of cluster on the other, since they would do nothing.
func (o *scaleOptions) matchFlags(s *session) error {
	if s.Hosts != nil {
		if o.request.MarkOnly || o.request.IgnoreGitOps {
			return usagef("--mark-only and --ignore-gitops are for Cluster API, and do not go with an inventory")
		}
		return o.hosts.complete(o.inventory)
	}
	o.hosts.settings.Drain = action.MachineDrain()
	for _, arg := range slices.Concat(o.arguments(), spell(o.hosts.flags)) {
		if name, _, _ := strings.Cut(arg, "="); name == "--etcd" || name == "--allow-even" || slices.Contains(spell(o.hosts.flags), arg) {
			return usagef("%s needs an inventory: -i FILE", name)
		}
	}
	return nil
}

func (o *scaleOptions) decide(ctx context.Context, op *operation, s *cluster.Snapshot) (*plan.Intent, string, error) {
	decision, err := scale.Decide(s, o.request, op.options())
	switch {
	case err != nil:
		return nil, "", err
	case o.request.ExternalEtcd:
		return o.hosts.etcdIntent(ctx, op, s, decision)
	case op.Hosts != nil:
		return o.hosts.nodesIntent(ctx, op, s, decision)
	case decision.Empty():
		return plan.RemoveHooksIntent(s), unchanged(decision), nil
	case o.request.MarkOnly && len(decision.Leaving) == 0:
		return nil, "no Machine needs a mark; in Git, " + scale.GitEdit(s.ControlPlane.Field, decision.To), nil
	}
	intent := plan.ScaleMachinesIntent(s, decision, o.request.MarkOnly)
	return intent, "", op.world.PlanHandovers(ctx, intent, s)
}

func unchanged(decision scale.Decision) string {
	return fmt.Sprintf("the count already is %d, and the control plane is healthy", decision.To)
}
