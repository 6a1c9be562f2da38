package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/lease"
)

// Runner runs handovers.
type Runner struct {
	API *kube.API
	// Identity is unique to this process.
	Identity string
	// Abort undoes each unfinished handover where that is still possible, and begins none.
	Abort bool
	// Drain says how a pod is removed once it has been handed over.
	Drain kube.DrainOptions

	builtInOwners sync.Map
	customOwners  CustomOwners
	// podClient replaces the exec and port-forward calls to the apiserver, if it is set.
	podClient podClient
}

// Result is where a workload's handover stands after one reconcile.
type Result struct {
	// State is nil when no handover is under way. It may be that of another pod of the same workload.
	*State
	// Ended is true if this reconcile ended the handover, well or not.
	Ended bool
	// Advanced is true if the handover has nothing to wait for, and should be reconciled again at once.
	Advanced bool
	// Holder names the other process that is running the handover, if one is.
	Holder string
}

// Reconcile takes the workload's handover one step further. If there is none, it begins that of the subject.
func (r *Runner) Reconcile(ctx context.Context, subject Subject) (Result, error) {
	client := r.leaseClient(subject)
	stored, state, err := r.load(ctx, client, subject)
	if state == nil || err != nil {
		return Result{}, err
	}
	if r.heldByOther(client, stored) {
		return Result{State: state, Holder: lease.Holder(stored)}, nil
	}
	if lease.Holder(stored) != r.Identity {
		// The time in which no process ran the handover counts against no deadline.
		state.Since = r.API.Now()
		state.Stuck = false
	}
	// The state is stored even after an interrupt, so that the next process goes on from what was really done.
	storeCtx := context.WithoutCancel(ctx)
	lock, err := client.Acquire(storeCtx, stored, r.Identity, state.annotations())
	if err != nil {
		return Result{}, fmt.Errorf("store the handover's state: %w", err)
	}

	before := *state
	ended, err := whileHeld(ctx, lock, func(ctx context.Context) (bool, error) { return r.step(ctx, state) })
	result := Result{
		State:    state,
		Ended:    ended && err == nil,
		Advanced: state.Phase != before.Phase || len(state.Gone) < len(before.Gone),
	}
	if result.Ended {
		return result, lock.Delete(storeCtx)
	}
	if err != nil && ctx.Err() == nil {
		state.Waiting = err.Error()
	}
	storeErr := lock.Renew(storeCtx, state.annotations())
	if storeErr != nil {
		err = errors.Join(err, fmt.Errorf("store the handover's state: %w", storeErr))
	}
	return result, err
}

// load returns the workload's Lease with its state. If there is no Lease, it returns the first state of the subject's
// handover, or no state if none is to begin.
func (r *Runner) load(
	ctx context.Context, client lease.Client, subject Subject,
) (*coordinationv1.Lease, *State, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stored, err := client.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	if stored != nil {
		state, err := StateOf(stored.Annotations)
		if err == nil && (state.Namespace != subject.Namespace || state.Workload != subject.Workload) {
			err = errors.New("its state is that of another workload")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the Lease %s/%s: %w", stored.Namespace, stored.Name, err)
		}
		return stored, state, nil
	}
	if r.Abort {
		return nil, nil, nil
	}
	p, err := r.API.Conn().CoreV1().Pods(subject.Namespace).Get(ctx, subject.Pod.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil, nil
	case err != nil:
		return nil, nil, err
	case p.UID != subject.Pod.UID, p.DeletionTimestamp != nil:
		return nil, nil, nil
	}
	return nil, &State{Subject: subject, Phase: Safe, Direction: Out, From: subject.Pod}, nil
}

// Policy reads the subject's policy.
func (r *Runner) Policy(ctx context.Context, subject Subject) (*Policy, error) {
	name := subject.Namespace + "/" + subject.Policy
	config, err := r.API.Conn().CoreV1().ConfigMaps(subject.Namespace).Get(ctx, subject.Policy, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && config.Data[PolicyKey] == "":
		return nil, policyErrorf("the policy %s is missing: it is the key %s of a ConfigMap of that name",
			name, PolicyKey)
	case err != nil:
		return nil, fmt.Errorf("read the policy %s: %w", name, err)
	}
	policy, err := ParsePolicy(config.Data[PolicyKey])
	if err != nil {
		return nil, policyErrorf("the policy %s: %w", name, err)
	}
	return policy, nil
}

// Check reads the subject's policy, and reports whether it fits the workload. It changes nothing.
func (r *Runner) Check(ctx context.Context, subject Subject) (*Policy, error) {
	policy, err := r.Policy(ctx, subject)
	if err != nil {
		return nil, err
	}
	w := &workload{Subject: subject, conn: r.API.Conn(), policy: policy}
	_, err = w.observe(ctx)
	return policy, err
}

// step observes the workload and runs the state machine once.
func (r *Runner) step(ctx context.Context, state *State) (ended bool, err error) {
	readCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	w := &workload{Subject: state.Subject, conn: r.API.Conn(), drain: r.Drain}
	m := &stateMachine{State: state, client: w, now: r.API.Now}
	w.policy, err = r.Policy(readCtx, state.Subject)
	if err == nil {
		m.view, err = w.observe(readCtx)
	}
	// An invalid policy ends the handover while no change is in flight. In other phases it must be fixed first.
	nothingInFlight := state.Phase == Safe || state.Phase == Finish
	if nothingInFlight && errors.As(err, &policyError{}) {
		state.Failure = err.Error()
		state.Phase = Finish
		w.policy = &Policy{GateOnly: true} // That is enough to find the pods and clean up.
		m.view, err = w.observe(readCtx)
	}
	if errors.Is(err, errNoWorkload) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	m.policy = w.policy
	m.app = w.application(cmp.Or[podClient](r.podClient, apiPodClient{r.API, w}), state, r.API.Now())

	abortable := state.Failure == "" && state.Phase != Finish && state.Phase != Unregister
	if r.Abort && abortable {
		err = m.fail("it was aborted")
		if !state.Stuck {
			return false, err
		}
		state.Stuck = false // It can no longer be undone, so it is finished instead.
	}
	handled, err := w.followOperator(ctx, m)
	if handled || err != nil {
		return false, err
	}
	return m.reconcile(ctx)
}
