package cli

import (
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/handover/guard"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
)

func (a *app) guardCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "guard",
		Short: "Run the webhook that hands pods over when others drain a node",
		Long: `Run the webhook that hands pods over when others drain a node.

It runs in the cluster, as deploy/guard sets it up, and answers an eviction with 429 and the
current step until the pod has been handed over. For a node that is named guard, write node/guard.`,
		Args: noArgument,
	}
	options, flags := guard.Options{}, command.Flags()
	flags.StringVar(&options.Name, "name", "kubectl-cp-guard",
		"The `NAME` of its Service, Secret, Lease and webhook configuration")
	flags.StringVar(&options.WebhookAddress, "listen", ":8443", "The webhook's `ADDRESS`")
	flags.StringVar(&options.ProbeAddress, "metrics-listen", ":8080", "The `ADDRESS` of /metrics, /healthz and /readyz")
	flags.DurationVar(&options.Deadline, "drain-deadline", 15*time.Minute,
		"How long your drainers wait for a pod; it warns at four fifths of that")
	flags.BoolVar(&options.StandingBudgets, "standing-budgets", true,
		"Keep a PodDisruptionBudget over the pods that opted in, which stops their eviction while no guard answers")
	x := a.addKubectlFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if options.Deadline <= 0 {
			return usagef("--drain-deadline must be above zero")
		}
		s := x.newSession()
		defer s.Close()
		err := s.loadKubeconfig()
		if err != nil {
			return usagef("%w", err)
		}
		if s.ContextAPI == nil {
			return errNoKubeconfig
		}
		options.Namespace, options.Identity = s.Namespace, live.Identity()
		options.Log = slog.New(slog.NewJSONHandler(a.Err, nil))
		return guard.Run(command.Context(), s.ContextAPI, options)
	}
	return command
}
