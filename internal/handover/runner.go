package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	// holdFor is how long a process that was killed keeps others from its handover.
	holdFor    = 12 * time.Second
	renewEvery = 3 * time.Second
	callLimit  = 30 * time.Second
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
	// Ended is true when the turn ended it, and Moved when another turn is due at once.
	Ended, Moved bool
	// Holder names the other process that is running it, if one is.
	Holder string
}

// Reconcile takes one turn of the workload's handover, and begins that of the subject if there is none.
func (r *Runner) Reconcile(ctx context.Context, subject Subject) (Result, error) {
	lease, state, err := r.load(ctx, subject)
	if state == nil || err != nil {
		return Result{}, err
	}
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	if holder != r.Identity && lease.Spec.RenewTime != nil && r.API.Now().Sub(lease.Spec.RenewTime.Time).Abs() < holdFor {
		return Result{State: state, Holder: holder}, nil
	}
	if holder != r.Identity { // The time in which nobody ran it counts against no deadline.
		state.Since, state.Stuck = r.API.Now(), false
	}
	h := &hold{Runner: r, lease: lease}
	if err := h.store(ctx, state); err != nil {
		return Result{}, err
	}
	turn, before, toUnregister := Result{State: state}, state.Phase, len(state.Gone)
	err = h.during(ctx, func(ctx context.Context) (err error) {
		turn.Ended, err = r.turn(ctx, state)
		return err
	})
	turn.Moved = state.Phase != before || len(state.Gone) < toUnregister
	if err == nil && turn.Ended {
		return turn, h.delete(ctx)
	}
	if turn.Ended = false; err != nil && ctx.Err() == nil {
		state.Waiting = err.Error()
	}
	return turn, errors.Join(err, h.store(ctx, state))
}

// load returns no state if none is stored and the subject has gone.
func (r *Runner) load(ctx context.Context, subject Subject) (*coordinationv1.Lease, *State, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	lease, err := kube.Read(ctx, r.API, func(ctx context.Context, conn *kube.Conn) (*coordinationv1.Lease, error) {
		lease, err := conn.CoordinationV1().Leases(subject.Namespace).Get(ctx, subject.LeaseName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return lease, err
	})
	if err != nil {
		return nil, nil, err
	}
	if lease != nil {
		state, err := StateOf(lease.Annotations)
		if err == nil && (state.Namespace != subject.Namespace || state.Workload != subject.Workload) {
			err = errors.New("its state is that of another workload")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the Lease %s/%s: %w", lease.Namespace, lease.Name, err)
		}
		return lease, state, nil
	}
	p, err := r.API.Conn().CoreV1().Pods(subject.Namespace).Get(ctx, subject.Pod.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || r.Abort || err == nil && (p.UID != subject.Pod.UID || p.DeletionTimestamp != nil) {
		return nil, nil, nil
	}
	return &coordinationv1.Lease{ObjectMeta: subject.objectMeta()}, &State{Subject: subject, Phase: Safe, Direction: Out, From: subject.Pod}, err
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
	reading, cancel := context.WithTimeout(ctx, callLimit)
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
