package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// LockMode is how an operation relates to others on the same cluster.
type LockMode int

// The lock modes.
const (
	// Exclusive keeps a record in the Lease, and is refused while another such operation is unfinished.
	// It is the default.
	Exclusive LockMode = iota
	// Transient runs beside an unfinished operation, but not beside a running one.
	// It starts without the lock only if the API is seen to be down.
	Transient
	// BestEffort takes the lock if it can, and runs in any case. It is for repairs.
	BestEffort
	// NoLock is for what does not change the control plane.
	NoLock
)

// Decide chooses what to do from a Snapshot, and changes nothing. Its error may be [plan.NothingToDo].
// It is not called when a record in the Lease is resumed or aborted.
type Decide func(context.Context, *cluster.Snapshot) (*plan.Operation, error)

// Request is what a command asks a [Runner] to do.
type Request struct {
	Invocation
	Confirmation
	Decide Decide
	Lock   LockMode
	// RecordOnHosts keeps a record on the hosts, for an operation that must work while the API is down.
	RecordOnHosts bool
	// Resumable is true if another run can take that record over, as it can one in the Lease.
	Resumable bool
	View      View
	// AnyDistribution is for a request that needs nothing of kubeadm's layout, and leaves the control plane alone.
	AnyDistribution bool
	// Abort rolls the unfinished operation back, and deletes its record.
	Abort bool
	// WithoutBalancer lets an abort go on although it cannot enable the backends that the operation disabled.
	WithoutBalancer bool
}

// Invocation is the command line of a request, less the flags that select the cluster.
type Invocation struct {
	Verb string
	// Args say what is to be done, in a form that equal requests share.
	Args []string
	// ExtraArgs say how. A later run may change them and still resume the operation.
	ExtraArgs []string
}

func (i Invocation) key() []string { return append([]string{i.Verb}, i.Args...) }

// Matches reports whether the record has the same Verb and Args, so that this request resumes it.
func (i Invocation) Matches(record *store.Record) bool { return slices.Equal(record.Request, i.key()) }

// Confirmation holds the flags of every command that changes something.
type Confirmation struct {
	DryRun, Yes bool
	// Timeout stops the run at the next safe point. Zero is no limit.
	Timeout time.Duration
	// TimeoutGrows extends Timeout by the time that each pod's handover is allowed, which can be hours.
	// It is true unless the user has given --timeout.
	TimeoutGrows bool
}

// View says what an observation has to cover. The zero value is what the gates of every step need.
type View struct {
	// Thorough also looks at whether the control plane does its job, as cp-health does.
	Thorough bool
	// Watch says that observations will follow for a long time.
	Watch bool
	// Fresh bypasses the apiserver's cache, so that a step sees the one before it.
	Fresh bool
	// Groups reads the workers' Machines too.
	Groups bool
	// Deep has the etcd members hash their data.
	Deep bool
	// SkipBalancer leaves the load balancer out.
	SkipBalancer bool
	// ConnectOnly leaves the whole control plane out.
	ConnectOnly bool
	// Detours lets later requests go straight to the ready apiservers, over SSH, whenever the endpoint fails. It is
	// for an operation that may stop the very apiserver that the kubeconfig names.
	Detours bool
	// ExtraHosts are read although they are in none of the inventory's groups.
	ExtraHosts []plan.Target
}

// covering returns the view with what an unfinished operation needs.
// A host that has half left may be in no group any more.
func (v View) covering(op *plan.Operation) View {
	scope := op.Spec.Scope()
	v.Groups = v.Groups || scope.GroupUID != ""
	v.Detours = v.Detours || len(scope.Restarting) > 0
	for _, t := range scope.Changed() {
		if t.Host != "" {
			v.ExtraHosts = append(v.ExtraHosts, t)
		}
	}
	return v
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef returns the error of a wrong command line or an invalid input file, formatted as by [fmt.Errorf].
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// IsUsage reports whether err is or wraps an error of [Usagef].
func IsUsage(err error) bool { return errors.As(err, &usageError{}) }
