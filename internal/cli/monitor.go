package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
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
	a.changeCommand(command, func(ctx context.Context, c change, _ []string) error {
		settings := []string{
			"type", "delay", "timeout-seconds", "max-retries", "max-retries-down", "url-path", "expected-codes",
		}
		if !slices.ContainsFunc(settings, o.flags.Changed) {
			return c.showPool(ctx, false)
		}
		return c.run(ctx, c.SetMonitor(o.over), action.Options{})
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
	const maxSeconds = 24 * 60 * 60
	seconds := func(n int) time.Duration { return time.Duration(max(min(n, maxSeconds), -1)) * time.Second }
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
