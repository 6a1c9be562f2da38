package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/backup/record"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfiles"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/etcdmaint"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// BackupJob is one run of cp-etcd backup.
type BackupJob struct {
	operation.Confirmation
	To backup.Destination
	// From names the member to take the data of. If it is empty, the newest is taken.
	From string
	// HostRoot is where the file system of the control-plane node that this runs on is mounted, and Node its name.
	HostRoot, Node string
	// Every is how often the job runs, and zero if it has no schedule.
	Every time.Duration
}

// Backup runs the job, and records its outcome in the cluster.
func (c *Cluster) Backup(ctx context.Context, job BackupJob) operation.Result {
	var saved backup.Entry
	isGood := false
	options := action.Backups{Destination: job.To}
	options.Saved = func(entry backup.Entry, good bool) { saved, isGood = entry, good }
	request := repair(operation.NoLock, func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		return c.decideBackup(ctx, s, job, options.Local)
	})
	request.Confirmation = job.Confirmation

	var result operation.Result
	var err error
	if job.HostRoot != "" {
		options.Local, err = c.useLocalHost(ctx, job)
	}
	if err != nil {
		result = operation.Failure(err)
	} else {
		result = c.Run(ctx, request, action.Options{Backups: options})
	}
	result.Location = saved.Location

	run := cluster.BackupRun{Time: saved.Time, Location: saved.Location, EverySeconds: int64(job.Every.Seconds())}
	if !backup.IsRemote(job.To.Store) {
		run.Host = job.hostName()
	}
	switch {
	case isGood:
	case job.DryRun || job.Every == 0:
		return result
	case saved.Location != "":
		run.Error = "etcd was not sound, so the backup may lack writes"
	default:
		run.Time, run.Error = c.Now(), result.Message
	}
	if err := c.recordBackup(ctx, run); err != nil {
		result.Notes = append(result.Notes, fmt.Sprintf("Warning: cp-health will not know of this run: %v.", err))
	}
	return result
}

func (job BackupJob) hostName() string {
	hostname, _ := os.Hostname()
	return cmp.Or(job.Node, hostname, "localhost")
}

// useLocalHost reaches etcd as the node's apiserver does. The API is then left out of the observation, which would
// take rights that amount to control of the cluster.
func (c *Cluster) useLocalHost(ctx context.Context, job BackupJob) (*hostfiles.Collection, error) {
	local := hostfiles.New(job.hostName(), hostfiles.Root(job.HostRoot))
	if err := local.AddControlPlane(ctx); err != nil {
		return nil, err
	}
	if !local.ControlPlane {
		return nil, plan.Refuse("Run this on a control-plane node. In a pod, mount each such path under --host-root.",
			"%s lacks %s, and a snapshot alone is no backup", job.HostRoot, strings.Join(local.Missing, ", "))
	}
	if c.ContextAPI != nil {
		_, trusted := c.ContextAPI.Certificates()
		if len(trusted) > 0 && !slices.ContainsFunc(trusted, local.IsOwnCA) {
			c.Prompter.Notify("Warning: the kubeconfig means another cluster than this node's, so it is not used, " +
				"and cp-health will not know of this run.")
			c.ContextAPI, c.Target = nil, cluster.Target{}
		}
	}
	urls, ca, cert, key := local.EtcdClient()
	// $ETCDCTL_ENDPOINTS may mean another etcd, whose data would not go with these keys.
	if c.EtcdFromEnvironment {
		c.EtcdEndpoints, c.EtcdTLS = nil, nil
	}
	c.API, c.Hosts = nil, nil
	if len(c.EtcdEndpoints) == 0 {
		c.EtcdEndpoints = urls
	}
	var err error
	if c.EtcdTLS == nil && (ca != nil || cert != nil) {
		c.EtcdTLS, err = etcd.TLS(ca, cert, key)
	}
	if err != nil {
		return nil, fmt.Errorf("the apiserver's certificates for etcd: %w", err)
	}
	return local, nil
}

func (c *Cluster) decideBackup(
	ctx context.Context, s *cluster.Snapshot, job BackupJob, local *hostfiles.Collection,
) (*plan.Operation, error) {
	if local == nil && c.Hosts == nil && c.API == nil && c.Cluster == nil {
		return nil, operation.Usagef("a backup holds the cluster's keys too, so it needs a kubeconfig, --ssh, -i or " +
			"--host-root; with etcd's endpoints alone, save a snapshot")
	}
	op, err := etcdmaint.Backup(s, job.From, job.To.Store.String(), c.Hints())
	if err != nil {
		return nil, err
	}
	if local == nil && c.Hosts == nil {
		op.AddNote("Without --ssh or -i, the keys are read through a short-lived pod on a control-plane node.")
	}
	next := &backup.Manifest{Time: c.Now()}
	next.Cluster.CA, next.Etcd.ClusterID = likelyCA(s, local), plan.SnapshotSource(s, job.From).ClusterID
	expired, err := job.To.Preview(ctx, next)
	// Only pruning needs the right to list, but a dry run is also how one tries the credentials.
	if job.To.Keep == 0 && !job.DryRun && (errors.Is(err, backup.ErrRejected) || errors.Is(err, fs.ErrPermission)) {
		return op, nil
	}
	if err == nil && len(expired) > 0 {
		op.AddNote(fmt.Sprintf("Once it is verified, --keep %d deletes %s.",
			job.To.Keep, action.DescribeBackups(expired)))
	}
	return op, err
}

// likelyCA is the CA that the hosts' files will show, as far as that is known before they are read.
func likelyCA(s *cluster.Snapshot, local *hostfiles.Collection) string {
	if local != nil {
		return local.CA()
	}
	var known []string
	for _, h := range s.Hosts {
		if s.Node(h.Name) != nil {
			known = append(known, h.CA)
		}
	}
	if s.API != nil {
		known = slices.Concat(known, s.API.CAs)
	}
	return cmp.Or(known...)
}

// recordBackup also works after an interruption, which is how a CronJob's deadline ends a run.
func (c *Cluster) recordBackup(ctx context.Context, run cluster.BackupRun) error {
	api := c.API
	if c.Cluster == nil {
		api = c.ContextAPI
	}
	if api == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return record.Write(ctx, api.Conn(), run)
}
