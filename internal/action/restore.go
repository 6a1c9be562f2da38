package action

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcddata"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/datadir"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

// RestoreInputs are what the steps of a restore or a recovery need on this machine. The decision fills them in.
type RestoreInputs struct {
	// Scratch is a private directory.
	Scratch string
	// Database is the file with the data, and empty if that has yet to be copied from a host.
	Database string
	// Manifest is nil unless the data is from an archive.
	Manifest *backup.Manifest
	// Endpoint is the API as the operator reaches it, or nil.
	Endpoint *kube.API
}

func (t task) restoreSpec() *restore.Spec { return t.op.Spec.(*restore.Spec) }

func (t task) data(target plan.Target) etcddata.Host {
	h := host.Verified{Host: t.Hosts.SSH(target.Host), MachineID: target.MachineID}
	return etcddata.On(h, t.Facts(target.Name))
}

// onEachHost runs the phases one after the other, each on all of the step's hosts at once.
func (t task) onEachHost(phases ...func(restore.Host, etcddata.Host) error) error {
	for _, phase := range phases {
		var all errgroup.Group
		for _, h := range params[restore.HostsParams](t).Hosts {
			data := t.data(h.Target)
			all.Go(func() error { return phase(h, data) })
		}
		if err := all.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (t task) pauseCluster(ctx context.Context) error  { return t.setPaused(ctx, true) }
func (t task) resumeCluster(ctx context.Context) error { return t.setPaused(ctx, false) }

func (t task) setPaused(ctx context.Context, paused bool) error {
	return t.Cluster.SetPaused(ctx, paused)
}

// deleteLostMachine skips the drain, for which no kubelet is left.
func (t task) deleteLostMachine(ctx context.Context) error {
	err := t.skipDrain(ctx)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return t.deleteMachine(ctx)
}

func (t task) rebuildNode(ctx context.Context) error {
	rebuild, err := t.inspector().NodeRebuild(*t.target, t.restoreSpec(), t.Restore.Manifest)
	if err != nil {
		return retry.Permanent(err)
	}
	kept := path.Join(t.asideDir(), "replaced")
	replaced, err := rebuild.Install(ctx, t.host(), kept)
	if len(replaced) > 0 {
		t.op.Status.Notef("%s had its own %s, now kept in %s there.", t.target.Name, prose.ShortList(replaced), kept)
	}
	return permanentIfItRan(err)
}

func (t task) rebuildMember(ctx context.Context) error {
	template, err := t.inspector().MemberRebuild(ctx, *t.target, t.Restore.Manifest)
	if err != nil {
		return err
	}
	facts := t.Facts(t.target.Name)
	names := slices.Concat([]string{t.target.Name, facts.Hostname}, facts.Addresses)
	return permanentIfItRan(template.Install(ctx, t.host(), names, t.EtcdBinary, t.snapshot.Time))
}

// asideDir is [task.backupDir] for an operation whose ID changes with each run.
func (t task) asideDir() string { return "/var/lib/kubectl-cp/aside-" + t.restoreSpec().ID }

func (t task) stageData(ctx context.Context) error {
	ctx, cancel := progress.Interruptible(ctx) // Data that has not arrived whole is dropped.
	defer cancel()
	spec := t.restoreSpec()
	dir, err := os.MkdirTemp(t.Restore.Scratch, "stage")
	if err != nil {
		return retry.Permanent(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	cluster := datadir.Cluster{
		Database:    t.Restore.Database,
		Token:       "kubectl-cp-" + spec.ID,
		MinRevision: spec.MinRevision,
	}
	if cluster.Database == "" {
		progress.Report(ctx, "copying the database and the log from "+spec.Source.Host)
		cluster.Database, err = t.data(spec.Host(spec.Source.Host).Target).Folder(spec.Source.KeptBy).Copy(ctx, dir)
	}
	if errors.As(err, new(*etcddata.DamagedError)) || errors.As(err, new(*fs.PathError)) {
		return retry.Permanent(err)
	}
	if err != nil {
		return permanentIfItRan(err)
	}
	own := 0
	for i, member := range spec.Members() {
		cluster.PeerURLs = append(cluster.PeerURLs, t.data(member.Target).PeerURLs)
		if member.Name == t.target.Name {
			own = i
		}
	}
	restored := filepath.Join(dir, "restored")
	revision, err := cluster.Restore(own, restored)
	if err != nil {
		return retry.Permanent(fmt.Errorf("make its data directory: %w", err))
	}
	progress.Report(ctx, "sending the new data directory")
	return permanentIfItRan(t.data(*t.target).Stage(ctx, spec.ID, restored, revision))
}

// stopAll stops every apiserver before any member, so that the members stop with the same data.
func (t task) stopAll(ctx context.Context) error {
	ownData := t.restoreSpec().Source.IsPresentData()
	return t.onEachHost(
		func(_ restore.Host, data etcddata.Host) error { return data.StopAPIServer(ctx) },
		func(_ restore.Host, data etcddata.Host) error { return data.StopMember(ctx, ownData) },
	)
}

func (t task) swapData(ctx context.Context) error {
	return permanentIfItRan(t.data(*t.target).Swap(ctx, t.restoreSpec().ID))
}

func (t task) putDataBack(ctx context.Context) error {
	return t.data(*t.target).PutBack(ctx, t.restoreSpec().ID)
}

func (t task) startAll(ctx context.Context) error {
	servers := params[restore.HostsParams](t).EtcdServers
	err := t.onEachHost(func(h restore.Host, data etcddata.Host) error {
		err := data.NoteLost(ctx, t.restoreSpec().LeavingMembers())
		if err != nil || len(servers) == 0 {
			return err
		}
		return kubeadm.SetStoppedEtcdServers(ctx, data.Verified, t.Facts(h.Name), servers)
	})
	if err != nil {
		return err
	}
	return t.startInTurn(ctx, restore.Host.GetsData)
}

func (t task) startAgain(ctx context.Context) error {
	return t.startInTurn(ctx, func(h restore.Host) bool { return h.Member != "" })
}

// startInTurn starts the members one after the other, and then the apiservers that are not stacked on one.
//
// A member with kubeadm's initial check for corruption asks each peer for a hash before it answers anyone. Members
// that start together wait out a timeout on each other, which takes longer than an apiserver waits for etcd.
func (t task) startInTurn(ctx context.Context, startsMember func(restore.Host) bool) error {
	members := plan.Filter(params[restore.HostsParams](t).Hosts, startsMember)
	for i, h := range members {
		data := t.data(h.Target)
		start := data.StartPods
		if data.Service {
			start = data.StartService
		}
		if err := start(ctx); err != nil {
			return err
		}
		if i < len(members)-1 { // Whether it does come up is for the plan's next step to see.
			_ = until(ctx, 15*time.Second, "etcd listens on "+h.Name, data.Listens)
		}
	}
	return t.onEachHost(func(h restore.Host, data etcddata.Host) error {
		if startsMember(h) && !data.Service {
			return nil
		}
		return data.StartPods(ctx)
	})
}

// retireHost leaves a spare. A node's reset also ends its pods, which start elsewhere once its Node is deleted.
func (t task) retireHost(ctx context.Context) error {
	h, data, facts := t.restoreSpec().Host(t.target.Name), t.data(*t.target), t.Facts(t.target.Name)
	var err error
	podData := data.DataDir
	if data.Service {
		podData = ""
		files := append(facts.Etcd.DataDirs(), facts.Etcd.EnvFile)
		err = etcdservice.MoveStaleFiles(ctx, t.host(), t.asideDir(), files)
	}
	if err == nil && (h.APIServer == restore.Retires || podData != "") {
		err = kubeadm.Retire(ctx, t.host(), facts.CertificatesDir, podData, t.asideDir())
	}
	if err == nil {
		t.noteBackup(t.asideDir())
	}
	return permanentIfItRan(err)
}
