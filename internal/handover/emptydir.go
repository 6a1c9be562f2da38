package handover

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// losesEmptyDir reports whether draining the pod would destroy an emptyDir. The subject is nil if it has not opted in.
func (r *Runner) losesEmptyDir(ctx context.Context, p *corev1.Pod, subject *Subject) (bool, error) {
	hasEmptyDir := slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
	if !hasEmptyDir || p.DeletionTimestamp != nil || ended(p) {
		return false, nil
	}
	if subject == nil {
		return true, nil
	}
	policy, err := r.Policy(ctx, *subject)
	if errors.As(err, &policyError{}) {
		return false, nil // No pod goes by a policy that is wrong, and the handover says what is wrong with it.
	}
	return err == nil && policy.GateOnly, err
}
