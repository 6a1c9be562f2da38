package live

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/datadir"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store/hoststore"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// RestoreOptions are the choices of cp-etcd restore and cp-etcd recover.
// With neither Source nor Undo, it is a recovery.
type RestoreOptions struct {
	// Source is a backup or a snapshot, or a place that holds some.
	Source string
	Undo   bool
	Backup backup.Options
	// Fenced, Onto and EtcdOnto are those of [restore.Request].
	Fenced         []string
	Onto, EtcdOnto string
	Settings       inspect.Settings
	// WorkDir is where copies of the data are kept during the run.
	WorkDir string
}

// restoration is one run of either command. It is the Runner's Observer.
type restoration struct {
	*Cluster
	options RestoreOptions
	request operation.Request
	inputs  *action.RestoreInputs
	store   *hoststore.Exclusive
	// hostsOnly is nil until the operation has been decided.
	hostsOnly *observe.HostsOnly
	// resumed is the record that this run finishes or aborts, if any.
	resumed *store.Record
	// command finishes the operation.
	command string
}

// Restore runs cp-etcd restore or cp-etcd recover. The request says only how the command was invoked.
func (c *Cluster) Restore(ctx context.Context, request operation.Request, options RestoreOptions) operation.Result {
	scratch, err := datadir.NewScratch(options.WorkDir)
	if err != nil {
		return operation.Failure(plan.Refuse("Choose another place with --work-dir.", "%v", err))
	}
	defer scratch.Close()
	if err := c.findMachines(ctx); err != nil {
		return operation.Failure(err)
	}
	r := &restoration{Cluster: c, options: options, request: request}
	r.inputs = &action.RestoreInputs{Scratch: scratch.Dir}
	r.store = &hoststore.Exclusive{
		Store:    hoststore.Store{Clients: c.Set, File: hostfacts.RestoreRecordFile},
		LockFile: hoststore.LockFile,
		Identity: Identity(),
		Amend:    r.amend,
	}
	request.Decide = r.decide
	request.RecordOnHosts, request.Resumable = true, true
	request.Lock = operation.NoLock
	if c.Cluster != nil { // Its lock is in the management cluster, which stays up.
		request.Lock = operation.BestEffort
	}
	runner := c.runner(action.Options{Settings: options.Settings, Restore: r.inputs})
	runner.Observer, runner.Hosts = r, r.store
	runner.Thorough = false // No finding may lock this repair out.
	result := runner.Run(ctx, request)
	result.Target = cmp.Or(result.Target, c.Target)
	if result.InFlight != "" && !request.Abort {
		result.Hint = strings.TrimSpace(result.Hint + " To finish: " + r.command)
	}
	return result
}

// findMachines makes a Cluster's control-plane Machines the hosts, since its own API may be down.
func (c *Cluster) findMachines(ctx context.Context) error {
	if c.Cluster == nil {
		return c.FindHosts(ctx)
	}
	state, err := c.Cluster.Read(ctx)
	if err != nil {
		return err
	}
	for _, machine := range state.Machines {
		if len(machine.Addresses) > 0 {
			c.Hosts.Restore(cmp.Or(machine.Node, machine.Name), machine.Addresses[0])
		}
	}
	return c.FindHosts(ctx)
}

// Observe implements [operation.Observer].
func (r *restoration) Observe(ctx context.Context, _ operation.View) *cluster.Snapshot {
	if r.hostsOnly != nil {
		return r.hostsOnly.Observe(ctx)
	}
	// A load balancer matters only if hosts come or go, and one that is down would hold the repair up.
	hostsStay := len(r.options.Fenced) == 0 && r.options.Onto == "" && r.isRecovery()
	s := r.Observer.Glance(ctx, observe.Options{SkipBalancer: hostsStay || r.Set.Cluster != nil})
	observe.AddDisks(ctx, r.Set, s)
	return s
}

func (r *restoration) isRecovery() bool { return r.options.Source == "" && !r.options.Undo }

// include reads hosts that the command line does not name, by the addresses that the cluster has for them.
func (r *restoration) include(ctx context.Context, s *cluster.Snapshot, targets []plan.Target) bool {
	before := len(r.Hosts.Relevant())
	for _, t := range targets {
		if s.Host(cmp.Or(t.Host, t.Name)) == nil {
			r.Hosts.Restore(cmp.Or(t.Host, t.Name), t.Address)
		}
	}
	renamed := slices.ContainsFunc(s.Hosts, func(h cluster.Host) bool { return r.Hosts.SSH(h.InventoryName) == nil })
	if len(r.Hosts.Relevant()) == before && !renamed {
		return false
	}
	r.LogIn(ctx)
	*s = *r.Observe(ctx, operation.View{})
	return true
}

func (r *restoration) decide(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
	record, err := r.unfinished(s)
	if record != nil && r.include(ctx, s, record.Operation.Spec.(*restore.Spec).InProgress(nil)) {
		record, err = r.unfinished(s)
	}
	if err != nil {
		return nil, err
	}
	op, err := r.resumeOrDecide(ctx, s, record)
	if err != nil {
		return nil, err
	}
	r.store.Seen = map[string]string{}
	for _, h := range s.Hosts {
		if h.Disk != nil {
			r.store.Seen[h.InventoryName] = r.Facts(h.Name).RestoreRecord
		}
	}
	r.inputs.Endpoint = r.API
	r.hostsOnly = &observe.HostsOnly{Clients: r.Set, Targets: op.Spec.(*restore.Spec).InProgress(nil)}
	if r.resumed == nil && r.Hosts.Inventory.Format == inventory.Discovered && r.Set.Cluster == nil {
		op.AddNote("If this is interrupted, the API cannot say where the hosts are, so add " + r.sshFlag(op) + ".")
	}
	return op, nil
}

func (r *restoration) sshFlag(op *plan.Operation) string {
	var hosts []string
	for _, h := range op.Spec.(*restore.Spec).Hosts {
		listed, _ := r.Hosts.Inventory.Host(h.Host)
		hosts = append(hosts, listed.SSH.Address)
	}
	return health.ShellQuote("--ssh=" + strings.Join(hosts, ","))
}

// amend keeps the origin of a resumed record. It names the hosts in the command of a new one.
func (r *restoration) amend(record *store.Record) {
	switch {
	case r.resumed != nil:
		record.Request, record.Command = r.resumed.Request, r.resumed.Command
		record.Actor, record.Started = r.resumed.Actor, r.resumed.Started
	case r.Hosts.Inventory.Format == inventory.Discovered && !strings.Contains(record.Command, " --ssh="):
		record.Command = strings.Replace(record.Command, " --ssh", " "+r.sshFlag(record.Operation), 1)
	}
	r.command = record.Command
}

// unfinished returns the most advanced copy of the latest record on the hosts, or nil.
func (r *restoration) unfinished(s *cluster.Snapshot) (*store.Record, error) {
	copies := map[string]*store.Record{}
	for _, h := range s.Hosts {
		if h.Disk == nil || r.Facts(h.Name).RestoreRecord == "" {
			continue
		}
		record, err := store.Decode(r.Facts(h.Name).RestoreRecord)
		if errors.Is(err, store.ErrNewer) {
			return nil, plan.Refuse("", "%s on %s: %v", hostfacts.RestoreRecordFile, h.Name, err)
		}
		// A damaged copy must not keep a cluster from being repaired.
		if err == nil && record.Operation.Spec.Kind() == restore.Kind {
			copies[h.InventoryName] = record
		}
	}
	operations := map[string]*plan.Operation{}
	for name, record := range copies {
		operations[name] = record.Operation
	}
	return copies[restore.Unfinished(s, operations)], nil
}

func (r *restoration) resumeOrDecide(
	ctx context.Context, s *cluster.Snapshot, record *store.Record,
) (*plan.Operation, error) {
	switch {
	case record == nil && r.request.Abort:
		return nil, plan.NothingToDo("no restore or recovery is unfinished on these hosts")
	case record == nil:
		return r.decideAfresh(ctx, s, false)
	}
	op := record.Operation
	spec := op.Spec.(*restore.Spec)
	unread := restore.Unread(s, spec)
	switch {
	case r.request.Abort:
		r.resumed = record
		return op, nil
	case r.request.Matches(record) && len(unread) > 0:
		return nil, plan.Refuse("Bring it back. If it is gone for good, add it to --fenced, "+
			"which begins afresh without it.",
			"%q is unfinished, and %s cannot be read over SSH", op.Summary, unread[0])
	case r.request.Matches(record):
		r.resumed = record
		began := record.Actor + " began this at " + record.Started.UTC().Format(time.RFC3339) + ", and did not finish."
		op.Notes = slices.Insert(slices.DeleteFunc(op.Notes, func(note string) bool { return note == began }), 0, began)
		return op, r.reopen(ctx, s, op)
	case spec.HasStarted(&op.Status), len(unread) > 0:
		// Nothing can be put back, so another repair must not be locked out.
		return r.decideAfresh(ctx, s, spec.Pause)
	}
	abort := r.Hints().CommandLine("etcd restore", "--abort")
	return nil, plan.Refuse("Finish it: "+record.Command+". Or abort it: "+abort,
		"%q, begun by %s at %s, is unfinished", op.Summary, record.Actor, record.Started.UTC().Format(time.RFC3339))
}

// reopen reads the backup again if a step that remains needs it, and demands that it is the one that was confirmed.
func (r *restoration) reopen(ctx context.Context, s *cluster.Snapshot, op *plan.Operation) error {
	source := op.Spec.(*restore.Spec).Source
	steps, _ := plan.For(op, s, r.Hints()).Remaining() // The proposal reports the error.
	needed := slices.ContainsFunc(steps, func(step plan.Step) bool {
		return slices.Contains([]plan.Action{plan.StageData, plan.RebuildNode, plan.RebuildMember}, step.Action)
	})
	if source.Location == "" || !needed {
		return nil
	}
	b, err := r.open(ctx, backup.Entry{Location: source.Location})
	if err == nil && b.SHA256 != source.SHA256 {
		return plan.Refuse("Abort the unfinished operation: "+r.Hints().CommandLine("etcd restore", "--abort"),
			"%s is no longer the backup that was confirmed", source.Location)
	}
	return err
}
