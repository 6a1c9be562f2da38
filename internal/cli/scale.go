package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// maxReplicas is far above any real control plane, and catches a typing error.
const maxReplicas = 99

type scaleOptions struct {
	*connectionFlags
	confirmFlags
	request scale.Request
	hosts   hostFlags
	// add is --add as it was typed.
	add   []string
	abort bool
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

With --ssh or -i it scales a kubeadm cluster over SSH. The hosts that join are those of --add, or else
the spare hosts of the inventory's group kube_control_plane.
With --etcd as well it scales an external etcd; without --replicas, to match the group etcd.

Exit codes: 0 done or nothing to do, 1 refused, declined or failed, 2 wrong usage.`,
		Example: a.examples(`
# See what growing to five would do
cp-scale prod --replicas 5 --dry-run

# Shrink, and let an unhealthy node be one of those that leave
cp-scale prod --replicas 3 --prefer-unhealthy

# Swap a kubeadm node for another host, with no inventory
cp-scale --ssh --replicas 3 --remove cp1 --add 10.0.0.14

# Swap a kubeadm node for a spare host, behind HAProxy
cp-scale -i inventory.yaml --replicas 3 --remove cp2 --lb-host lb1,lb2

# Make an external etcd match the inventory
cp-scale -i inventory.yaml --etcd`),
		Args: optionalArgument,
		RunE: func(command *cobra.Command, args []string) error { return o.run(command.Context(), args) },
	}
	flags := command.Flags()
	flags.IntVar(&o.request.Replicas, "replicas", 0, "The number `N` of nodes at the end")
	flags.StringSliceVar(&o.request.Remove, "remove", nil, "These `NODES` must be among those that leave")
	flags.StringSliceVar(&o.add, "add", nil, "These `HOSTS` join: [USER@]HOST[:PORT], or names in the inventory")
	flags.BoolVar(&o.request.PreferUnhealthy, "prefer-unhealthy", false, "Remove unhealthy nodes before old ones")
	flags.Var(oneOf(&o.request.Order, scale.Oldest, scale.Balanced), "order",
		"The `RULE` for who leaves: oldest, or balanced across zones")
	flags.BoolVar(&o.request.MarkOnly, "mark-only", false,
		"Mark the Machines that are to leave, and leave replicas to a commit in Git")
	flags.BoolVar(&o.request.IgnoreGitOps, "ignore-gitops", false,
		"Write replicas although Argo CD, Flux or Helm owns that field")
	flags.BoolVar(&o.request.ExternalEtcd, "etcd", false, "Scale the external etcd rather than the nodes")
	flags.BoolVar(&o.request.AllowEven, "allow-even", false, "Accept an even number of nodes that run etcd")
	o.hosts.addFlags(flags, true)
	flags.BoolVar(&o.abort, "abort", false, "Abort an unfinished operation, and undo what can safely be undone")
	o.addFlags(flags)
	o.connectionFlags = a.addConnectionFlags(command)
	return command
}

func (o *scaleOptions) validate() error {
	r, hasReplicas := &o.request, o.flags.Changed("replicas")
	for i := range r.Remove {
		r.Remove[i] = strings.TrimSpace(r.Remove[i])
	}
	switch {
	case o.timeout < 0:
		return usagef("--timeout must not be negative")
	case o.abort && (hasReplicas || len(r.Remove) > 0):
		return usagef("--abort takes no --replicas and no --remove")
	case o.flags.Changed("add") && len(o.add) == 0:
		return usagef("--add names no host")
	case o.abort:
	case !hasReplicas && !r.ExternalEtcd:
		return usagef("--replicas is required: it is the number of nodes at the end")
	case hasReplicas && (r.Replicas < 1 || r.Replicas > maxReplicas):
		return usagef("--replicas must be between 1 and %d", maxReplicas)
	case o.flags.Changed("remove") && (len(r.Remove) == 0 || slices.Contains(r.Remove, "")):
		return usagef("--remove has an empty name") // An unset shell variable must not mean "the oldest".
	case r.MarkOnly && r.IgnoreGitOps:
		return usagef("--mark-only leaves replicas alone and --ignore-gitops writes it; choose one")
	}
	return nil
}

// arguments returns the flags that say what is to be done, in a canonical form. They are stored in the record, and
// a later run with the same ones resumes the operation.
func (o *scaleOptions) arguments() []string {
	var args []string
	r := o.request
	if r.Replicas > 0 {
		args = append(args, "--replicas", strconv.Itoa(r.Replicas))
	}
	if len(r.Remove) > 0 {
		args = append(args, "--remove", strings.Join(slices.Compact(slices.Sorted(slices.Values(r.Remove))), ","))
	}
	if len(o.add) > 0 {
		args = append(args, "--add", strings.Join(slices.Compact(slices.Sorted(slices.Values(o.add))), ","))
	}
	if r.Order != scale.Oldest {
		args = append(args, "--order", string(r.Order))
	}
	for _, flag := range []string{"etcd", "allow-even", "prefer-unhealthy", "mark-only", "ignore-gitops"} {
		on, _ := o.flags.GetBool(flag)
		if on {
			args = append(args, "--"+flag)
		}
	}
	return args
}

func (o *scaleOptions) run(ctx context.Context, args []string) error {
	err := o.validate()
	if err != nil {
		return err
	}
	s, err := o.open(args)
	if err != nil {
		return err
	}
	defer s.Close()
	r := o.request
	// s.Hosts is nil without -i or --ssh, and the cluster is then taken to be one of Cluster API.
	switch {
	case s.Hosts != nil && (r.MarkOnly || r.IgnoreGitOps):
		return usagef("--mark-only and --ignore-gitops are for Cluster API, and do not go with an inventory")
	case s.Hosts == nil && r.ExternalEtcd:
		return usagef("--etcd needs an inventory or SSH access: -i FILE, or --ssh")
	case s.Hosts == nil && r.AllowEven:
		return usagef("--allow-even needs an inventory or SSH access: -i FILE, or --ssh")
	case s.Hosts == nil && len(o.add) > 0:
		return usagef("--add needs an inventory or SSH access: -i FILE, or --ssh")
	}
	if err := o.addSpares(s); err != nil {
		return err
	}
	options, err := o.hosts.scaleOptions(s)
	if err != nil {
		return err
	}
	request := s.Scale(o.request, options)
	request.Invocation = operation.Invocation{Verb: "scale", Args: o.arguments(), ExtraArgs: givenArgs(o.hosts.flags)}
	request.Confirmation = o.confirmation(o.flags)
	request.Abort = o.abort
	return s.runResumable(ctx, request, options.Actions)
}

// addSpares puts the hosts of --add into the inventory, in memory only, as hosts that may join.
func (o *scaleOptions) addSpares(s *session) (err error) {
	if len(o.add) == 0 {
		return nil
	}
	role := inventory.ControlPlane
	if o.request.ExternalEtcd {
		role = inventory.Etcd
	}
	o.request.Add, err = s.Hosts.AddSpares(role, o.add)
	if err != nil {
		return usagef("--add: %w", err)
	}
	return nil
}
