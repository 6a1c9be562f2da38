package act

import (
	"context"
	"errors"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/etcdhost"
	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

func (t task) setAside(ctx context.Context) (err error) {
	aside := t.asideDir()
	if t.intent.Kind == plan.ScaleEtcd {
		err = etcdhost.SetAside(ctx, t.host(), aside, t.target.Leftovers)
	} else {
		var config *kubeadm.Config
		if config, err = t.kubeadmConfig(ctx); err == nil {
			err = kubeadm.SetLeftoversAside(ctx, t.host(), config, aside)
		}
	}
	if err == nil {
		t.traceAside(aside)
	}
	return finalIfItRan(err)
}

func (t task) installEtcd(ctx context.Context) error {
	check := &preflight.Check{Settings: t.Settings, Observer: t.Observer, Snapshot: t.snapshot, Intent: t.intent}
	kit, _, err := check.Kit(ctx, *t.target)
	switch {
	case errors.Is(err, etcdhost.ErrNoCAKey):
		return apply.Final{Err: err}
	case err != nil:
		return err
	case !slices.Equal(kit.Service.PeerURLs(), t.target.PeerURLs):
		return apply.Final{Err: errors.New("its address has changed since the plan was confirmed")}
	}
	facts := t.Facts(t.target.Name)
	names := slices.Concat([]string{t.target.Host, facts.Hostname}, facts.Addresses)
	return finalIfItRan(kit.Install(ctx, t.host(), names, t.EtcdBinary, t.snapshot.Time))
}

func (t task) service() (*etcdhost.Service, error) {
	if facts := t.Facts(t.target.Name); facts != nil && facts.Etcd != nil {
		return facts.Etcd, nil
	}
	return nil, errors.New("its etcd.service cannot be read")
}

func (t task) startEtcd(ctx context.Context) error {
	service, err := t.service()
	if err != nil {
		return err
	}
	members := t.snapshot.Membership()
	return finalIfItRan(service.Start(ctx, t.host(), members.Views[0].Members, t.target.Seat(members).ID))
}

func (t task) retireEtcd(ctx context.Context) error {
	service, err := t.service()
	if err != nil {
		return err
	}
	aside := ssh.AsideDir(t.snapshot.Time)
	if err := etcdhost.SetAside(ctx, t.host(), aside, append(service.DataDirs(), service.OwnFiles()...)); err != nil {
		return err
	}
	t.traceAside(aside)
	return nil
}
