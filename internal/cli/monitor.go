package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/octavia"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

type monitorOptions struct {
	flags                                *pflag.FlagSet
	kind, path, codes                    string
	delay, timeout, retries, retriesDown int
}

func (a *app) monitorCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "monitor", Short: "Show the balancer's health check, or set it",
		Long: `Show the balancer's health check, or set it.

With none of the monitor's flags it changes nothing. A setting that you leave out keeps its present
value, and gets the default only if there is none.`,
	}
	o := &monitorOptions{flags: command.Flags()}
	o.flags.Var(oneOf(&o.kind, balancer.HTTPS, balancer.TCP), "type", "The `KIND` of check: HTTPS or TCP")
	o.flags.IntVar(&o.delay, "delay", 10, "The `SECONDS` between checks")
	o.flags.IntVar(&o.timeout, "timeout-seconds", 5, "The `SECONDS` that a check may take")
	o.flags.IntVar(&o.retries, "max-retries", 5, "`N` good checks bring a backend up")
	o.flags.IntVar(&o.retriesDown, "max-retries-down", 3, "`N` bad checks take it down")
	o.flags.StringVar(&o.path, "url-path", "/readyz", "The `PATH` that an HTTPS check asks for")
	o.flags.StringVar(&o.codes, "expected-codes", "200-299", "The status `CODES` that pass: a list or a range")
	a.errandCommand(command, errand, func(op *operation, _ []string) error {
		op.changesPool(func(ctx context.Context, p plan.PoolChanges) (*plan.Intent, string, error) {
			return o.decide(ctx, op, p)
		})
		op.instead = func(ctx context.Context) error { return op.showPool(ctx, false) }
		if slices.ContainsFunc([]string{"type", "delay", "timeout-seconds", "max-retries", "max-retries-down", "url-path", "expected-codes"}, o.flags.Changed) {
			op.instead = nil
		}
		return nil
	})
	return command
}

// over lays the flags that were given over the present monitor, which may be nil.
func (o *monitorOptions) over(present *cluster.Monitor) cluster.Monitor {
	var m cluster.Monitor
	if present != nil {
		m = *present
	}
	if m.Type != balancer.TCP && m.Type != balancer.HTTPS {
		m.Type = ""
	}
	const mostSeconds = 24 * 60 * 60
	seconds := func(n int) time.Duration { return time.Duration(max(min(n, mostSeconds), -1)) * time.Second }
	overlay(o.flags, "type", &m.Type, o.kind)
	overlay(o.flags, "delay", &m.Delay, seconds(o.delay))
	if !o.flags.Changed("timeout-seconds") && (m.Timeout == 0 || m.Timeout >= m.Delay) {
		m.Timeout = min(seconds(o.timeout), m.Delay/2) // HAProxy's is the delay itself unless it is set.
	}
	overlay(o.flags, "timeout-seconds", &m.Timeout, seconds(o.timeout))
	overlay(o.flags, "max-retries", &m.MaxRetries, o.retries)
	overlay(o.flags, "max-retries-down", &m.MaxRetriesDown, o.retriesDown)
	if m.Type == balancer.TCP && !o.flags.Changed("url-path") && !o.flags.Changed("expected-codes") {
		m.URLPath, m.ExpectedCodes = "", ""
		return m
	}
	overlay(o.flags, "url-path", &m.URLPath, o.path)
	overlay(o.flags, "expected-codes", &m.ExpectedCodes, o.codes)
	return m
}

func overlay[T comparable](flags *pflag.FlagSet, name string, field *T, value T) {
	var unset T
	if flags.Changed(name) || *field == unset {
		*field = value
	}
}

func (o *monitorOptions) decide(ctx context.Context, op *operation, p plan.PoolChanges) (*plan.Intent, string, error) {
	monitor := o.over(p.Balancer.Monitor)
	if err := balancer.ValidateMonitor(monitor); err != nil {
		return nil, "", usageError{err}
	}
	if cloud, ok := op.Balancer.(*octavia.Balancer); ok {
		if err := cloud.CheckMonitor(monitor); err != nil {
			return nil, "", err
		}
	}
	intent, why, err := p.SetMonitor(monitor)
	if intent == nil || monitor.Type != balancer.HTTPS {
		return intent, why, err
	}
	for _, node := range p.Nodes {
		if !lb.Ready(&node) {
			continue
		}
		status, err := op.observer.ProbeAnonymously(ctx, node.Name, monitor.URLPath)
		if err != nil {
			return nil, "", &health.Refusal{Reason: fmt.Sprintf("could not try %s on %s: %v", monitor.URLPath, node.Name, err), Hint: "Run it again, or with -i INVENTORY."}
		}
		if !balancer.Expects(monitor.ExpectedCodes, status) {
			return nil, "", &health.Refusal{
				Reason: fmt.Sprintf("%s is ready, and answers %s with %d when asked without credentials, so this monitor would take it down", node.Name, monitor.URLPath, status),
				Hint:   "Choose a path that anonymous requests may read, such as /readyz, or use --type TCP.",
			}
		}
	}
	return intent, why, nil
}
