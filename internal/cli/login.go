package cli

import (
	"errors"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// expiredLogin returns a refusal that names the login if that is all that lies behind err, and
// otherwise nil. A command that could not read the cluster has not failed, so it exits with exitUnknown.
func (s *session) expiredLogin(err error) *health.Refusal {
	if err == nil || isUsage(err) {
		return nil
	}
	refusal, ok := errors.AsType[*health.Refusal](err)
	if ok {
		isFault := func(f health.Finding) bool { return f.Severity == health.SeverityError }
		if slices.ContainsFunc(refusal.Findings, isFault) {
			return nil
		}
		for _, finding := range refusal.Findings {
			if finding.Check == health.CheckLogin {
				return &health.Refusal{Reason: finding.Message, Hint: finding.Hint}
			}
		}
	}
	// If the API is the only route to the cluster, err cannot be about anything else.
	onlyByAPI := s.ContextAPI != nil && s.Hosts == nil && len(s.EtcdEndpoints) == 0
	if onlyByAPI && s.ContextAPI.LoginError() != nil {
		err = s.ContextAPI.LoginError()
	}
	answer := probe.Unknown(err)
	if answer.Reason == cluster.ReasonUnauthenticated {
		return &health.Refusal{Reason: answer.Cause, Hint: health.LoginHint}
	}
	return nil
}
