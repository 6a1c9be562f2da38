package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkKubeadmConfig reports whether kubeadm-config is to be written. lacking names the hosts that are left out of
// the change, and do not have it.
func (c *flagChecker) checkKubeadmConfig(
	ctx context.Context, changes []cluster.ComponentChange, lacking []string,
) bool {
	if c.Snapshot.Etcd.External {
		changes = plan.Filter(changes, func(one cluster.ComponentChange) bool { return one.Component != kube.Etcd })
	}
	switch {
	case len(changes) == 0:
		return false
	case c.Clients.API == nil:
		c.note("Without a kubeconfig, kubeadm-config is left as it is. Run the command again with one.")
		return false
	case c.Snapshot.API == nil || !c.Snapshot.API.Answer.OK(): // The change may be what brings the API back.
		return len(lacking) == 0
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	config, err := kube.Read(ctx, c.Clients.API, func(ctx context.Context, conn *kube.Conn) (*kubeadm.Config, error) {
		return kubeadm.ReadConfig(ctx, conn)
	})
	text := ""
	if err == nil {
		text, err = config.WithChanges(changes)
	}
	switch {
	case apierrors.IsNotFound(err):
		c.note("The cluster has no kubeadm-config, so only the hosts keep this.")
	case err != nil:
		c.fail("flags", "kubeadm-config", "The next upgrade would otherwise lose the change.",
			"it cannot take the change: %v", err)
	case text != config.Text() && len(lacking) > 0:
		c.note("kubeadm-config is left as it is while %s would not have this, so an upgrade would lose it.",
			prose.ShortList(lacking))
	default:
		c.noteKubeadmDefaults(text, changes)
		return text != config.Text()
	}
	return false
}

// noteKubeadmDefaults names the flags that are unset, and that kubeadm writes whatever its configuration says.
func (c *flagChecker) noteKubeadmDefaults(text string, changes []cluster.ComponentChange) {
	config, err := kubeadm.ParseManifestConfig(text)
	if err != nil {
		return
	}
	for _, change := range changes {
		for _, flag := range change.Flags {
			if len(flag.Values) == 0 && config.Values(change.Component, flag.Name) != nil {
				c.note("kubeadm gives --%s to %s by itself, so the next upgrade or join brings it back.",
					flag.Name, change.Component)
			}
		}
	}
}

// installer is a program that writes the manifests again from variables of its own.
type installer struct {
	name string
	// variables holds where each component's flags go.
	variables map[string]string
}

func kubespray() installer {
	return installer{"Kubespray", map[string]string{
		kube.APIServer:         "kube_kubeadm_apiserver_extra_args",
		kube.ControllerManager: "kube_kubeadm_controller_extra_args",
		kube.Scheduler:         "kube_kubeadm_scheduler_extra_args",
		kube.Etcd:              "etcd_extra_vars",
	}}
}

func kubeKeyV3() installer {
	return installer{"KubeKey v3", map[string]string{
		kube.APIServer:         "spec.kubernetes.apiserverArgs",
		kube.ControllerManager: "spec.kubernetes.controllerManagerArgs",
		kube.Scheduler:         "spec.kubernetes.schedulerArgs",
		kube.Etcd:              "spec.etcd, if that has a field for it",
	}}
}

func kubeKeyV4() installer {
	return installer{"KubeKey", map[string]string{
		kube.APIServer:         "kubernetes.apiserver.extra_args",
		kube.ControllerManager: "kubernetes.controller_manager.extra_args",
		kube.Scheduler:         "kubernetes.scheduler.extra_args",
		kube.Etcd:              "etcd.env, if that has a key for it",
	}}
}

// findInstaller goes by the inventory's format or, where that need not be an installer's, by what is on a host.
func (c *flagChecker) findInstaller(ctx context.Context) installer {
	switch c.Clients.Hosts.Inventory.Format {
	case inventory.Ansible:
		return kubespray()
	case inventory.KubeKeyV3:
		return kubeKeyV3()
	}
	nodes := c.running(kube.APIServer)
	if len(nodes) == 0 {
		return installer{}
	}
	const hostsFile, kubesprayFile = "/etc/hosts", "/etc/kubernetes/kubeadm-images.yaml"
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	// Without the files there is only no hint.
	files, _ := kubeadm.ReadFiles(ctx, c.SSH(nodes[0].Target), []string{hostsFile, kubesprayFile})
	hosts := string(files[hostsFile].Content)
	switch {
	case strings.Contains(hosts, kubeadm.KubeKeyMarker):
		return kubeKeyV4()
	case strings.Contains(hosts, "# kubekey "):
		return kubeKeyV3()
	case files[kubesprayFile].Content != nil, strings.Contains(hosts, "# Ansible inventory hosts"):
		return kubespray()
	}
	return installer{}
}

func (c *flagChecker) nameInstallerVariables(ctx context.Context, changes []cluster.ComponentChange) {
	owner := c.findInstaller(ctx)
	for _, change := range changes {
		var edits []string
		for _, flag := range change.Flags {
			name := flag.Name
			if change.Component == kube.Etcd && owner.name == kubespray().name {
				name = inspect.Variable(name)
			}
			if len(flag.Values) == 0 {
				edits = append(edits, "remove "+name)
			} else {
				edits = append(edits, fmt.Sprintf("set %s to %s", name, strings.Join(flag.Values, " and ")))
			}
		}
		if owner.name != "" && len(edits) > 0 {
			c.nextSteps = append(c.nextSteps, fmt.Sprintf("%s writes the flags of %s again from its own variables. "+
				"In %s: %s.", owner.name, change.Component, owner.variables[change.Component],
				strings.Join(edits, ", ")))
		}
	}
	if len(c.Files) > 0 {
		c.nextSteps = append(c.nextSteps, "A host that joins needs "+
			prose.ShortList(slices.Sorted(maps.Keys(c.Files)))+". cp-scale copies it, and kubeadm join does not.")
	}
}
