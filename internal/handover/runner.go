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

// Runner takes the turns of handovers.
type Runner struct {
	API *kube.API
	// Identity is unique to this process.
	Identity string
	// Abort undoes each handover that it meets, where that is still possible, and begins none.
	Abort bool
	// Drain says how a pod is removed once it has been handed over.
	Drain kube.DrainOptions

	owners       sync.Map
	customOwners CustomOwners
	// channel leads into the pods. If it is nil, the way is through the API server.
	channel channel
}

// Result is where a workload's handover stands after a turn.
type Result struct {
	// State is nil when none is under way, and need not be that of the pod that was asked about.
	*State
	// Ended is true when the turn ended it, and Advanced when another turn is due at once.
	Ended, Advanced bool
	// Holder names the other process that is running it, if one is.
	Holder string
}

// Reconcile takes one turn of the workload's handover, and begins that of the subject if there is none.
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
	ended, err := whileHeld(ctx, lock, func(ctx context.Context) (bool, error) { return r.turn(ctx, state) })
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
	where := "the policy " + subject.Namespace + "/" + subject.Policy
	config, err := r.API.Conn().CoreV1().ConfigMaps(subject.Namespace).Get(ctx, subject.Policy, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && config.Data[PolicyKey] == "" {
		return nil, policyError{fmt.Errorf("%s is missing: it is the key %s of a ConfigMap of that name", where, PolicyKey)}
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", where, err)
	}
	policy, err := ParsePolicy(config.Data[PolicyKey])
	if err != nil {
		return nil, policyError{fmt.Errorf("%s: %w", where, err)}
	}
	return policy, nil
}

func (r *Runner) turn(ctx context.Context, state *State) (ended bool, err error) {
	reading, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	w := &workload{Conn: r.API.Conn(), Subject: state.Subject}
	m := &machine{State: state, site: drainedWorkload{w, r.Drain}, now: r.API.Now}
	if w.policy, err = r.Policy(reading, state.Subject); err == nil {
		m.view, err = w.look(reading)
	}
	// Before anything has changed, a policy that is wrong ends the handover. Later it must be mended.
	if errors.As(err, &policyError{}) && (state.Phase == Safe || state.Phase == Finish) {
		state.Failure, state.Phase, w.policy = err.Error(), Finish, &Policy{GateOnly: true}
		m.view, err = w.look(reading)
	}
	if errors.Is(err, errNoWorkload) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	m.policy, m.app = w.policy, w.application(cmp.Or[channel](r.channel, throughAPI{r.API, w}), state, r.API.Now())
	if r.Abort && state.Failure == "" && state.Phase != Finish && state.Phase != Unregister {
		if _ = m.giveUp("it was aborted"); !state.Stuck {
			return false, nil
		}
		state.Stuck = false
	}
	tookTurn, err := w.followOperator(ctx, m)
	if tookTurn || err != nil {
		return false, err
	}
	return m.turn(ctx)
}
