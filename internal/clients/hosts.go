package clients

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// FindHosts completes the hosts from the cluster's Nodes if no file lists them, and lets ssh prompt for the logins
// that need it. Once there is a host it does nothing more. Its error is a refusal that says why there is none.
func (s *Set) FindHosts(ctx context.Context) error {
	if s.Hosts == nil || s.hostsFound {
		return nil
	}
	// Discovery asks the hosts that were named for their addresses.
	s.LogIn(ctx)
	var err error
	if s.Hosts.Inventory.Format == inventory.Discovered {
		if s.API != nil {
			s.API.Login(ctx)
		}
		err = s.Hosts.Discover(ctx, s.API, s.Timeout)
		s.LogIn(ctx)
	}
	s.hostsFound = len(s.Hosts.Relevant()) > 0
	if s.hostsFound {
		return nil
	}
	reason := "the cluster has no control-plane Node"
	if err != nil {
		reason = probe.Unknown(err).Cause
	}
	return &health.Refusal{
		Reason: "cannot take the hosts from the Nodes: " + reason,
		Hint:   "Name them with --ssh=HOST,...",
	}
}

// LogIn lets ssh prompt for the hosts that are new since the last call, if there is a person to ask.
func (s *Set) LogIn(ctx context.Context) {
	if s.MayPrompt != nil && s.MayPrompt() {
		s.Hosts.LogInInteractively(ctx, s.Timeout)
	}
}
