package lab

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Profile is a set of hosts and the clusters on them. Unless it says otherwise, HAProxy runs on the host "lb".
type Profile string

const (
	// Kubeadm is lived-in. It has cp1 to cp3 joined, with stacked etcd, cp4 and cp5 spare, and the workers w1 and w2.
	Kubeadm Profile = "kubeadm"
	// FreshKubeadm has the control-plane hosts of Kubeadm, as kubeadm has just left them, and no worker.
	FreshKubeadm Profile = "fresh-kubeadm"
	// ExternalEtcd is lived-in. It has cp1 and cp2 on the member e1, in Kubespray's layout,
	// e2, e3 and cp3 spare, and the workers w1 and w2.
	ExternalEtcd Profile = "external-etcd"
	// ExternalEtcdV4 has the hosts of ExternalEtcd but for the workers, freshly installed in KubeKey v4's layout.
	ExternalEtcdV4 Profile = "external-etcd-v4"
	// ExternalEtcdV3 is ExternalEtcdV4 in KubeKey v3's layout.
	ExternalEtcdV3 Profile = "external-etcd-v3"
	// Workers has one control-plane node, cp1, and the workers w1 to w3, all with kube-proxy.
	Workers Profile = "workers"
	// CAPI has the management node mgmt, and the workload cluster default/wl with one Machine.
	CAPI Profile = "capi"
	// KubesprayCluster has cp1 to cp3 with etcd under systemd, cp4 spare, the workers w1 and w2 with nginx in place
	// of a balancer, and a bastion.
	KubesprayCluster Profile = "kubespray"
	// Keepalived has cp1 to cp3 with stacked etcd, HAProxy and keepalived, cp4 spare, and the workers w1 and w2.
	Keepalived Profile = "keepalived"
	// KubeKey has cp1 with etcd under systemd, cp2 and cp3 spare, and the workers w1 and w2, whose /etc/hosts names
	// cp1 in place of a balancer.
	KubeKey Profile = "kubekey"
)

// Profiles returns every profile.
func Profiles() []Profile {
	return []Profile{
		Kubeadm, FreshKubeadm, ExternalEtcd, ExternalEtcdV4, ExternalEtcdV3, Workers, CAPI,
		KubesprayCluster, Keepalived, KubeKey,
		PreviousKubeadm, PreviousWorkers, PreviousExternalEtcd, PreviousCAPI,
	}
}

// LivedIn reports whether the profile's cluster has workers, workloads and settings that kubeadm does not know of.
func (p Profile) LivedIn() bool { return p == Kubeadm || p == ExternalEtcd }

func (l *Lab) bootProfile(ctx context.Context) error {
	switch l.Profile() {
	case Kubeadm:
		return l.bootLivedInKubeadm(ctx)
	case ExternalEtcd:
		return l.bootLivedInExternalEtcd(ctx)
	case ExternalEtcdV4:
		return l.bootExternalEtcd(ctx, KubeKeyV4)
	case ExternalEtcdV3:
		return l.bootExternalEtcd(ctx, KubeKeyV3)
	case Workers:
		return l.bootWorkers(ctx)
	case CAPI:
		return l.bootCAPI(ctx)
	case KubesprayCluster:
		return l.bootKubespray(ctx)
	case Keepalived:
		return l.bootKeepalived(ctx)
	case KubeKey:
		return l.bootKubeKey(ctx)
	default:
		return l.bootFreshKubeadm(ctx)
	}
}

// bootHosts boots the named hosts all at once, and the balancer if there are backends for it.
func (l *Lab) bootHosts(ctx context.Context, backends []backend, names ...string) error {
	logf(l.log, "booting %v", names)
	group, ctx := errgroup.WithContext(ctx)
	if len(backends) > 0 {
		group.Go(func() error { return l.bootBalancer(ctx, backends) })
	}
	for _, name := range names {
		group.Go(func() error {
			_, err := l.Boot(ctx, name)
			return err
		})
	}
	return group.Wait()
}

// formCluster makes the lab's main cluster out of the named control-plane hosts.
func (l *Lab) formCluster(ctx context.Context, options InitOptions, names ...string) error {
	first := l.Host(names[0])
	kubeconfig, err := l.Init(ctx, first, options)
	if err != nil {
		return err
	}
	for _, name := range names[1:] {
		if err := l.Join(ctx, first, l.Host(name), ControlPlane); err != nil {
			return err
		}
	}
	return copyFile(kubeconfig, l.Kubeconfig(), 0o600)
}

func (l *Lab) bootLivedInKubeadm(ctx context.Context) error {
	controlPlane := []string{"cp1", "cp2", "cp3", "cp4", "cp5"}
	hosts := slices.Concat(controlPlane, WorkerNames())
	if err := l.bootHosts(ctx, backendOf(controlPlane...), hosts...); err != nil {
		return err
	}
	if err := l.formLivedInCluster(ctx, InitOptions{}, controlPlane[:3], controlPlane[3:]); err != nil {
		return err
	}
	if err := l.WriteInventory(l.Inventory(), controlPlane, WorkerNames(), nil); err != nil {
		return err
	}
	return l.waitLivedIn(ctx)
}

func (l *Lab) bootLivedInExternalEtcd(ctx context.Context) error {
	controlPlane, etcd := []string{"cp1", "cp2", "cp3"}, []string{"e1", "e2", "e3"}
	joined, spare := controlPlane[:2], controlPlane[2:]
	hosts := slices.Concat(controlPlane, etcd, WorkerNames())
	if err := l.bootHosts(ctx, backendOf(controlPlane...), hosts...); err != nil {
		return err
	}
	member := l.Host("e1")
	members := []*Host{member}
	if l.Is(PreviousExternalEtcd) {
		members = l.named(etcd)
	}
	if err := l.LayOutEtcd(ctx, Kubespray, members...); err != nil {
		return err
	}
	if err := member.scheduleBackups(ctx, Kubespray); err != nil {
		return err
	}
	options := InitOptions{Etcd: members, EtcdLayout: Kubespray}
	if err := l.formLivedInCluster(ctx, options, joined, spare); err != nil {
		return err
	}
	if err := l.shareClientCertificates(member, l.named(joined)); err != nil {
		return err
	}
	if err := l.WriteInventory(l.Inventory(), controlPlane, WorkerNames(), etcd); err != nil {
		return err
	}
	return l.waitLivedIn(ctx)
}

func (l *Lab) bootFreshKubeadm(ctx context.Context) error {
	hosts := []string{"cp1", "cp2", "cp3", "cp4", "cp5"}
	if err := l.bootHosts(ctx, backendOf(hosts...), hosts...); err != nil {
		return err
	}
	if err := l.formCluster(ctx, InitOptions{Endpoint: Endpoint(apiPort)}, hosts[:3]...); err != nil {
		return err
	}
	if err := l.WriteInventory(l.Inventory(), hosts, nil, nil); err != nil {
		return err
	}
	return l.WaitReady(ctx, l.Kubeconfig())
}

func (l *Lab) bootExternalEtcd(ctx context.Context, layout EtcdLayout) error {
	controlPlane, etcd := []string{"cp1", "cp2", "cp3"}, []string{"e1", "e2", "e3"}
	hosts := slices.Concat(controlPlane, etcd)
	if err := l.bootHosts(ctx, backendOf(controlPlane...), hosts...); err != nil {
		return err
	}
	member := l.Host("e1")
	if err := l.LayOutEtcd(ctx, layout, member); err != nil {
		return err
	}
	options := InitOptions{Endpoint: Endpoint(apiPort), Etcd: []*Host{member}, EtcdLayout: layout}
	if err := l.formCluster(ctx, options, controlPlane[:2]...); err != nil {
		return err
	}
	if err := l.WriteInventory(l.Inventory(), controlPlane, nil, etcd); err != nil {
		return err
	}
	return l.WaitReady(ctx, l.Kubeconfig())
}

func (l *Lab) bootKubeKey(ctx context.Context) error {
	controlPlane := []string{"cp1", "cp2", "cp3"}
	if err := l.bootHosts(ctx, nil, slices.Concat(controlPlane, WorkerNames())...); err != nil {
		return err
	}
	first := l.Host("cp1")
	if err := errors.Join(first.resolveEndpointLocally(), l.LayOutEtcd(ctx, KubeKeyV4, first)); err != nil {
		return err
	}
	options := InitOptions{Endpoint: fmt.Sprintf("%s:%d", EndpointName, apiPort), Etcd: []*Host{first}}
	kubeconfig, err := l.Init(ctx, first, options)
	if err != nil {
		return err
	}
	if err := errors.Join(
		copyKubeconfig(kubeconfig, l.Kubeconfig(), first.apiEndpoint()),
		l.configureKubeProxy(ctx, first, options.Endpoint),
		l.WriteInventory(l.Inventory(), controlPlane, WorkerNames(), controlPlane),
	); err != nil {
		return err
	}
	if err := each(l.named(WorkerNames()), func(worker *Host) error {
		if err := worker.resolveEndpointTo(first.Address); err != nil {
			return err
		}
		if err := l.Join(ctx, first, worker, Worker); err != nil {
			return err
		}
		return worker.StartKubeProxy(ctx, kubeconfig)
	}); err != nil {
		return err
	}
	return l.WaitReady(ctx, l.Kubeconfig())
}

func (l *Lab) bootWorkers(ctx context.Context) error {
	hosts := []string{"cp1", "w1", "w2", "w3"}
	if err := l.bootHosts(ctx, backendOf("cp1"), hosts...); err != nil {
		return err
	}
	if err := l.formCluster(ctx, InitOptions{}, "cp1"); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, name := range hosts {
		group.Go(func() error {
			if name != "cp1" {
				if err := l.Join(groupCtx, l.Host("cp1"), l.Host(name), Worker); err != nil {
					return err
				}
			}
			return l.Host(name).StartKubeProxy(groupCtx, l.Kubeconfig())
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return l.WaitReady(ctx, l.Kubeconfig())
}

func (l *Lab) bootCAPI(ctx context.Context) error {
	provider := l.path("provider")
	group, groupCtx := errgroup.WithContext(ctx)
	// Go's own cache knows best when the provider is stale. The caller's settings share the most with it.
	group.Go(func() error {
		return run(groupCtx, "go", "-C", filepath.Join(l.repository, "test"),
			"build", "-buildvcs=false", "-ldflags=-s -w", "-o", provider, "./lab/cmd/provider")
	})
	group.Go(func() error {
		if err := l.bootHosts(groupCtx, workloadBackends(), "mgmt"); err != nil {
			return err
		}
		if err := l.formCluster(groupCtx, InitOptions{}, "mgmt"); err != nil {
			return err
		}
		return l.startManagers(groupCtx)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if err := l.startDaemon("provider", provider); err != nil {
		return err
	}
	if _, err := l.CreateCluster(ctx, ClusterSpec{Name: "wl"}); err != nil {
		return fmt.Errorf("create the first workload cluster: %w", err)
	}
	return l.WaitReady(ctx, l.Kubeconfig())
}
