package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/act"
	"github.com/kubectlcp/kubectl-cp/internal/guard"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/ui"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func (a *app) drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain NODE",
		Short: "Drain a node, and hand its pods' data over first",
		Long: `Drain a node, and hand its pods' data over first.

A pod whose workload has the annotation kubectl-cp/handover gets a replacement on another node,
and goes only when the application says that its data has moved. Other pods are evicted as by
kubectl drain. It needs nothing installed, and the same command finishes an interrupted run.

Exit codes: 0 done, 1 refused, declined or failed, 2 wrong usage.`,
		Example: a.examples(`
# See which pods would be handed over
cp-drain worker-3 --dry-run

# Drain a node of a Cluster API Cluster
cp-drain worker-3 --capi-cluster prod --delete-emptydir-data`),
		Args: oneArgument,
	}
	var (
		options kube.DrainOptions
		abort   bool
	)
	flags := command.Flags()
	flags.BoolVar(&options.DeleteEmptyDirData, "delete-emptydir-data", false, "Evict pods whose emptyDir data will be lost, since they are not handed over")
	flags.BoolVar(&options.Force, "force", false, "Evict pods that no controller will make again")
	flags.Bool("ignore-daemonsets", true, "DaemonSets' pods are always left")
	_ = flags.MarkHidden("ignore-daemonsets") // It is in every operator's fingers.
	flags.BoolVar(&abort, "abort", false, "Undo the node's unfinished handovers, or finish those that are past undoing")
	command.AddCommand(a.guardCommand())
	return a.errandCommand(command, reading, func(op *operation, args []string) error {
		if op.home == nil {
			return errNoKubeconfig
		}
		op.WorkloadsOnly, op.world.Drain = true, options
		op.decide = func(ctx context.Context, s *cluster.Snapshot) (*plan.Intent, string, error) {
			if op.API == nil {
				return nil, "", errors.New(s.API.Answer.Cause)
			}
			op.world.Handovers().Abort = abort
			return drainIntent(ctx, op.world, strings.TrimPrefix(args[0], "node/"), op.dryRun)
		}
		return nil
	})
}

func drainIntent(ctx context.Context, world *act.World, name string, dryRun bool) (*plan.Intent, string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	runner := world.Handovers()
	if name == "" {
		return nil, "", usagef("the node's name is empty")
	}
	node, err := world.API.Conn().CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err) // A handover can outlive its node.
	if err != nil && !missing {
		return nil, "", err
	}
	load, err := runner.Survey(ctx, name, world.Drain)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("%s: %w", name, err)
	case missing && load.Unfinished == 0:
		return nil, "", usagef("there is no Node %q", name)
	case runner.Abort && load.Unfinished == 0:
		return nil, "no handover from " + name + " is unfinished", nil
	case len(load.Handovers)+len(load.Rest) == 0 && node.Spec.Unschedulable:
		return nil, name + " is cordoned, and has no pod to evict", nil
	}
	var handovers []plan.Handover
	for i, subject := range load.Handovers {
		title, err := handoverTitle(ctx, runner, subject, i < load.Unfinished)
		if err != nil {
			return nil, "", &health.Refusal{Reason: fmt.Sprintf("pod %s cannot be handed over: %v", subject, err), Hint: "Mend the policy, or remove the annotation " + handover.OptIn + " to have the pod evicted."}
		}
		planned := plan.Handover{UID: string(subject.Pod.UID), Title: title}
		if dryRun && !runner.Abort {
			planned.Commands, err = runner.Commands(ctx, subject)
			if err != nil {
				return nil, "", err
			}
		}
		handovers = append(handovers, planned)
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	intent := plan.DrainIntent(plan.Target{Name: name, NodeUID: string(node.UID), Cordoned: node.Spec.Unschedulable, Unhealthy: !ready}, handovers, !missing && !runner.Abort)
	if runner.Abort {
		intent.Summary = "give up the handovers from " + name
	} else if !missing {
		intent.Notes = []string{evictionNote(load.Rest)}
		intent.Afterwards = []string{"When it is back: kubectl uncordon " + name}
	}
	return intent, "", nil
}

func handoverTitle(ctx context.Context, runner *handover.Runner, subject handover.Subject, unfinished bool) (string, error) {
	policy, err := runner.Check(ctx, subject)
	switch {
	case runner.Abort:
		return fmt.Sprintf("Undo the handover of %s", subject), nil
	case err != nil:
		return "", err
	case unfinished:
		return fmt.Sprintf("Finish the handover of %s", subject), nil
	case policy.GateOnly:
		return fmt.Sprintf("Evict %s when the policy %s says that it is safe", subject, subject.Policy), nil
	}
	return fmt.Sprintf("Hand %s over to a new pod of %s %s, by the policy %s", subject, subject.Workload.Kind, subject.Workload.Name, subject.Policy), nil
}

func evictionNote(pods []corev1.Pod) string {
	var names []string
	for _, p := range pods {
		if p.DeletionTimestamp == nil {
			names = append(names, p.Namespace+"/"+p.Name)
		}
	}
	if len(names) == 0 {
		return "There is no other pod to evict."
	}
	return "Evicted without a handover: " + ui.ShortList(names) + "."
}

func (a *app) guardCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "guard",
		Short: "Run the webhook that hands pods over when others drain a node",
		Long: `Run the webhook that hands pods over when others drain a node.

It runs in the cluster, as deploy/guard sets it up, and answers an eviction with 429 and the
current step until the pod has been handed over. For a node that is named guard, write node/guard.`,
		Args: cobra.NoArgs,
	}
	options, flags := guard.Options{}, command.Flags()
	flags.StringVar(&options.Name, "name", "kubectl-cp-guard", "The `NAME` of its Service, Secret, Lease and webhook configuration")
	flags.StringVar(&options.WebhookAddress, "listen", ":8443", "The webhook's `ADDRESS`")
	flags.StringVar(&options.ProbeAddress, "metrics-listen", ":8080", "The `ADDRESS` of /metrics, /healthz and /readyz")
	flags.DurationVar(&options.Deadline, "drain-deadline", 15*time.Minute, "How long your drainers wait for a pod; it warns at four fifths of that")
	flags.BoolVar(&options.StandingBudgets, "standing-budgets", true,
		"Keep a PodDisruptionBudget over the pods that opted in, which stops their eviction while no guard answers")
	x := a.newKubeAccess(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if options.Deadline <= 0 {
			return usagef("--drain-deadline must be above zero")
		}
		s := x.newSession()
		if err := s.loadKubeconfig(); err != nil {
			return usageError{err}
		} else if s.home == nil {
			return errNoKubeconfig
		}
		defer s.close()
		options.Namespace, options.Identity, options.Log = s.namespace, identity(), slog.New(slog.NewJSONHandler(a.Err, nil))
		return guard.Run(command.Context(), s.home, options)
	}
	return command
}
