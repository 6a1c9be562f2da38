package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/distro/programs"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

// hostsAtOnce keeps within the default MaxStartups of a bastion's sshd.
const hostsAtOnce = 8

func upgradeHandlers() map[plan.Action]handler {
	const (
		brief = time.Minute
		long  = 15 * time.Minute
		// Each host has a deadline of its own.
		day = 24 * time.Hour
	)
	return map[plan.Action]handler{
		plan.FetchPrograms:         {day, task.fetchPrograms},
		plan.FetchImages:           {day, task.fetchImages},
		plan.CheckUpgrade:          {day, task.checkUpgrade},
		plan.EndUpgrade:            {day, task.endUpgrade},
		plan.UpgradeMember:         {long, task.upgradeMember},
		plan.RevertMember:          {long, task.revertMember},
		plan.InstallManifests:      {long, task.installManifests},
		plan.RevertManifests:       {long, task.revertManifests},
		plan.VerifyManifests:       {brief, task.verifyManifests},
		plan.RunKubeadm:            {long, task.runKubeadm},
		plan.UpgradeKubelet:        {long, task.upgradeKubelet},
		plan.UpgradeKubeletAndPods: {long, task.upgradeKubeletAndPods},
		plan.RevertKubelet:         {long, task.revertKubelet},
		plan.UpgradeAddon:          {long, task.upgradeAddon},
		plan.EndRound:              {brief, task.endRound},
		plan.EditOwner:             {brief, task.editOwner},
	}
}

func (t task) editOwner(ctx context.Context) error {
	edit := params[plan.Edit](t)
	values := map[string]any{}
	for _, v := range edit.Values {
		values[v.Path] = v.Value
	}
	err := t.Cluster.SetFields(ctx, edit.Object, values)
	if isFinalRejection(err) { // Nothing is in doubt, so no record need be kept for it.
		t.op.Status.Forget(t.step.Action, t.step.Subject)
	}
	return err
}

func (t task) endRound(context.Context) error {
	t.op.Status.ForgetTurns(params[[]plan.Target](t))
	return nil
}

func (t task) stageOn(target plan.Target) programs.Stage {
	p := params[plan.UpgradeParams](t)
	return programs.Stage{
		Host: host.Verified{Host: t.Hosts.SSH(target.Host), MachineID: target.MachineID},
		Dir:  programs.UpgradeDir + "/" + cmp.Or(p.Version, "etcd-"+p.Etcd),
	}
}

func (t task) kubeadmOn(target plan.Target) kubeadm.Upgrade {
	p, stage := params[plan.UpgradeParams](t), t.stageOn(target)
	return kubeadm.Upgrade{
		Options: t.Join, Host: stage.Host, Node: target.Name, Dir: stage.Dir,
		Version: p.Version, EtcdTag: upgrade.EtcdTag(p.Etcd),
	}
}

// onHosts does the same on several hosts at once. A signal ends the wait, so the work must be harmless to repeat.
func (t task) onHosts(ctx context.Context, targets []plan.Target, do func(context.Context, plan.Target) error) error {
	const timeLimit = 30 * time.Minute
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(hostsAtOnce)
	var done atomic.Int64
	for _, target := range targets {
		if t.Hosts.SSH(target.Host) == nil {
			return retry.Permanentf("the inventory no longer lists %s", target.Name)
		}
	}
	for _, target := range targets {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(groupCtx, timeLimit)
			defer cancel()
			if err := do(ctx, target); err != nil {
				return err
			}
			if count := done.Add(1); len(targets) > hostsAtOnce {
				progress.Report(ctx, fmt.Sprintf("%d of %d hosts are done", count, len(targets)))
			}
			return nil
		})
	}
	err := group.Wait()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.As(err, new(*programs.UnfitError)):
		return retry.Permanent(err)
	}
	return permanentIfItRan(err)
}

func (t task) fetchPrograms(ctx context.Context) error {
	p := params[plan.UpgradeParams](t)
	if !p.Packages && t.Upgrade.FromDir == "" {
		return retry.Permanentf("the upgrade was confirmed with --from-dir, and this run has none")
	}
	err := t.onHosts(ctx, p.Members, func(ctx context.Context, target plan.Target) error {
		return t.stageOn(target).Upload(ctx, t.Upgrade.FromDir, programs.Etcd(), p.Etcd)
	})
	if err != nil || p.Version == "" {
		return err
	}
	if p.Packages {
		t.op.Status.Notef("The hosts' package repository is now that of %s, and the packages are held.", p.Version)
	}
	return t.onHosts(ctx, p.Hosts, func(ctx context.Context, target plan.Target) error {
		if p.Packages {
			return t.stageOn(target).FetchPackages(ctx, p.Version)
		}
		return t.stageOn(target).Upload(ctx, t.Upgrade.FromDir, programs.Kubernetes(), p.Version)
	})
}

func (t task) fetchImages(ctx context.Context) error {
	p := params[plan.UpgradeParams](t)
	config, err := t.kubeadmConfig(ctx)
	if err != nil {
		return err
	}
	var addons []string
	for _, name := range p.Addons {
		_, image, err := t.addonImage(ctx, name)
		if err != nil {
			return err
		}
		if image != "" {
			addons = append(addons, image)
		}
	}
	return t.onHosts(ctx, p.Hosts, func(ctx context.Context, target plan.Target) error {
		images := addons
		if !target.Worker {
			manifests, err := t.prepareManifests(ctx, target, config)
			if err != nil {
				return err
			}
			images = slices.Concat(manifests.Images(), addons)
		}
		if len(images) == 0 {
			return nil
		}
		return t.kubeadmOn(target).Pull(ctx, config, images)
	})
}

// prepareManifests holds the etcd that kubeadm really chooses to etcd's rules. The plan could only go by a table.
func (t task) prepareManifests(
	ctx context.Context, target plan.Target, config *kubeadm.Config,
) (kubeadm.Manifests, error) {
	if _, err := t.stageOn(target).Begin(ctx); err != nil {
		return nil, err
	}
	manifests, err := t.kubeadmOn(target).Prepare(ctx, config)
	if err != nil {
		return nil, err
	}
	for _, e := range t.snapshot.Etcd.Endpoints {
		if rule := upgrade.CheckEtcd(e.Version, manifests.Tag(kube.Etcd)); rule != nil {
			return nil, retry.Permanentf("%w; take the detour with --etcd-version %s", rule, rule.Detour)
		}
	}
	return manifests, nil
}

func (t task) checkUpgrade(ctx context.Context) error {
	p := params[plan.UpgradeParams](t)
	err := t.onHosts(ctx, p.Hosts, func(ctx context.Context, target plan.Target) error {
		node := t.kubeadmOn(target)
		// These checks fail on a cluster that has no CoreDNS, and mean nothing where kubeadm is not to change it.
		node.IgnoreCoreDNS = !slices.Contains(p.Addons, kubeadm.CoreDNS)
		return node.Preflight(ctx, target.Name == p.Lead.Name)
	})
	if errors.As(err, new(*host.ExitError)) {
		return fmt.Errorf("%w. To overrule a check, name it in --ignore-preflight-errors", err)
	}
	return err
}

// endUpgrade only tidies up, so a host that fails gets a note.
func (t task) endUpgrade(ctx context.Context) error {
	p := params[plan.UpgradeParams](t)
	var mu sync.Mutex
	var failed []string
	err := t.onHosts(ctx, slices.Concat(p.Members, p.Hosts), func(ctx context.Context, target plan.Target) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if t.stageOn(target).End(ctx) != nil {
			mu.Lock()
			defer mu.Unlock()
			failed = append(failed, target.Name)
		}
		return nil
	})
	if len(failed) > 0 && err == nil {
		t.op.Status.Notef("%s could not be cleared on %s.", t.stageOn(p.Lead).Dir, prose.ShortList(failed))
	}
	return err
}

// addonImage returns the add-on, and the image that it is to have. That is empty if the add-on is gone, or is ahead.
func (t task) addonImage(ctx context.Context, name string) (*kubeadm.Addon, string, error) {
	p := params[plan.UpgradeParams](t)
	addon, err := t.inspector().Addon(ctx, name)
	if addon == nil {
		return nil, "", err
	}
	image := addon.WithTag(p.Version)
	if name == kubeadm.CoreDNS {
		config, err := t.kubeadmConfig(ctx)
		if err != nil {
			return nil, "", err
		}
		images, err := t.kubeadmOn(p.Lead).ListImages(ctx, config)
		if err != nil {
			return nil, "", permanentIfItRan(err)
		}
		image = images[name]
	}
	_, running := nodetemplate.SplitImage(addon.Image)
	_, wanted := nodetemplate.SplitImage(image)
	if upgrade.IsAhead(running, wanted) {
		return addon, "", nil
	}
	return addon, image, nil
}

func (t task) upgradeAddon(ctx context.Context) error {
	p := params[plan.UpgradeParams](t)
	name := p.Addons[0]
	addon, image, err := t.addonImage(ctx, name)
	switch {
	case err != nil || image == "":
		return err
	case addon.Image == image && addon.Rollout == "":
		return nil
	case addon.Image == image:
		return retry.InProgressError(addon.Rollout)
	case name == kubeadm.KubeProxy:
		err = addon.SetProxyImage(ctx, t.API.Conn(), image)
	default:
		err = permanentIfItRan(t.kubeadmOn(p.Lead).UpgradeCoreDNS(ctx))
	}
	if err == nil {
		addon, err = t.inspector().Addon(ctx, name)
	}
	if err != nil {
		return err
	}
	if addon != nil && addon.Image != image { // kubeadm says so in its log, and exits with 0.
		return fmt.Errorf(
			"it still has the image %s; kubeadm leaves it until every kube-apiserver pod has the same image",
			addon.Image)
	}
	return retry.InProgressError("its pods are being replaced")
}
