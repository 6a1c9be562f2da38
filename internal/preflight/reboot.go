package preflight

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

// hostsAskedAtOnce keeps within the default MaxStartups of a bastion's sshd.
const hostsAskedAtOnce = 10

// WithWorkers adds the named workers to the control plane's hosts, or else every worker that is Ready, if wanted.
// An etcd host that is a worker too gets its Node in any case, so that it is drained.
func WithWorkers(
	ctx context.Context, in inspect.Inspector, hosts []maint.Host, every bool, named []string,
) ([]maint.Host, []string, error) {
	workers, err := in.Workers(ctx)
	hosts = slices.Clone(hosts)
	var notReady, notes []string
	for _, t := range workers {
		i := slices.IndexFunc(hosts, func(h maint.Host) bool { return t.Host != "" && h.Host == t.Host })
		switch {
		case i >= 0:
			hosts[i].Name, hosts[i].NodeUID, hosts[i].Cordoned = t.Name, t.NodeUID, t.Cordoned
		case slices.Contains(named, t.Name), slices.Contains(named, t.Host), every && !t.Unhealthy:
			hosts = append(hosts, maint.Host{Target: t})
		case every:
			notReady = append(notReady, t.Name)
		}
	}
	if len(notReady) > 0 {
		notes = append(notes, "Not Ready, and so left out: "+prose.ShortList(notReady)+
			". With --node, such a worker is rebooted with no drain.")
	}
	return hosts, notes, err
}

// Reboots returns those of the hosts that are to be rebooted, with the one that we run on last, and notes for the plan.
func Reboots(
	ctx context.Context, in inspect.Inspector, hosts []maint.Host, options maint.RebootOptions,
) ([]maint.Host, []string, error) {
	c := newChecker(in)
	bootIDs, required := make([]string, len(hosts)), make([]bool, len(hosts))
	var checks errgroup.Group
	checks.SetLimit(hostsAskedAtOnce)
	for i, h := range hosts {
		checks.Go(func() error {
			bootIDs[i], required[i] = c.checkReboot(ctx, h.Target, options.IfRequired)
			return nil
		})
	}
	_ = checks.Wait()
	var others, own []maint.Host
	var skipped []string
	for i, h := range hosts {
		first := slices.Index(bootIDs, bootIDs[i])
		if first != i && bootIDs[i] != "" {
			c.fail("reboot", h.Name, "Reboot the machine that they run on.",
				"it has the boot ID of %s, so the two share a kernel", hosts[first].Name)
		}
		h.Components = nil
		h.Own = bootIDs[i] != "" && bootIDs[i] == kubeadm.OwnBootID()
		switch {
		case !required[i] && !options.RunsCommand:
			skipped = append(skipped, h.Name)
		case h.Own:
			own = append(own, h)
		default:
			others = append(others, h)
		}
	}
	if len(skipped) > 0 {
		c.note("No reboot is required on %s.", prose.ShortList(skipped))
	}
	return append(others, own...), c.notes, c.verdict()
}

func (c *checker) checkReboot(ctx context.Context, t plan.Target, ifRequired bool) (bootID string, required bool) {
	const unreachable = "List it in the inventory and check its SSH access, or name the others with --node."
	if t.Host == "" {
		c.fail("ssh", t.Name, unreachable, "it is not in the inventory")
		return "", true
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	h := host.Verified{Host: c.SSH(t), MachineID: t.MachineID}
	// A change that does nothing proves that this is the machine that the Node reports, and that systemd runs it.
	const script = `command -v systemd-run >/dev/null || { echo "it has no systemd" >&2; exit 1; }`
	_, err := h.Change(ctx, host.Command{Script: script})
	if err == nil {
		bootID, err = kubeadm.BootID(ctx, h.Host)
	}
	if err != nil {
		c.fail("ssh", t.Name, unreachable, "it cannot be rebooted: %v", err)
	}
	if err != nil || !ifRequired {
		return bootID, true
	}
	required, err = kubeadm.Reboot{Host: h}.Required(ctx)
	if err != nil {
		c.fail("reboot", t.Name, "Install needs-restarting there, or leave --if-required out.",
			"cannot tell whether it needs a reboot: %v", err)
	}
	return bootID, required
}
