package health

import (
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// profile is what the checks and the refusals need to know of a distribution.
type profile struct {
	// label names it in a sentence.
	label string
	// quota is that of its etcd, or 0 if it is not known. Where quotaIsFixed is false, it is only the default.
	quota        int64
	quotaIsFixed bool
	// oneProcess is true where the kubelet runs in the same process as the other components.
	oneProcess bool
	// logs says where to read why a server fails. NODE stands for its name.
	logs string
	// etcd says how its members are looked after, and changes how the rest of it is.
	etcd, changes string
	// etcdAccess says what would let us ask the members, and is empty if nothing would.
	etcdAccess string
}

func profileOf(name cluster.DistributionName) profile {
	switch name {
	case cluster.EKS:
		return managedProfile("EKS", "AWS", 8<<30)
	case cluster.GKE:
		return managedProfile("GKE", "Google Cloud", 6<<30)
	case cluster.AKS:
		return managedProfile("AKS", "Azure", 8<<30)
	case cluster.K3s:
		p := rancherProfile("k3s", "k3s", "k3s")
		p.oneProcess = true
		return p
	case cluster.RKE2:
		return rancherProfile("RKE2", "rke2", "rke2-server")
	case cluster.Talos:
		return profile{
			label:   "Talos",
			quota:   cluster.DefaultQuota,
			logs:    "talosctl -n NODE services; talosctl -n NODE dmesg",
			etcd:    "Look after it with talosctl etcd status, defrag, alarm and remove-member.",
			changes: "Use talosctl.",
		}
	case cluster.K0s:
		return profile{
			label:   "k0s",
			quota:   cluster.DefaultQuota,
			logs:    "On NODE: k0s status; journalctl -u k0scontroller",
			etcd:    "Look after it on a controller, with k0s etcd member-list and k0s etcd leave.",
			changes: "Use k0sctl, or the k0s command on a controller.",
		}
	case cluster.OpenShift:
		return profile{
			label:   "OpenShift",
			quota:   8 << 30,
			logs:    "oc get clusteroperators; oc adm node-logs NODE -u kubelet",
			etcd:    "See what its operator says: oc describe etcd cluster",
			changes: "Its operators make such changes: use oc.",
		}
	}
	return managedProfile("a hosted control plane", "its provider", 0)
}

func managedProfile(label, provider string, quota int64) profile {
	ask := "Only " + provider + " can repair the control plane: see its status page, and open a support case."
	return profile{
		label:        label,
		quota:        quota,
		quotaIsFixed: true,
		logs:         ask,
		etcd:         ask,
		changes:      "Use the console or the command of " + provider + ".",
	}
}

func rancherProfile(label, command, unit string) profile {
	return profile{
		label: label,
		quota: cluster.DefaultQuota,
		logs:  "On NODE: systemctl status " + unit + "; journalctl -u " + unit,
		etcd: "Read journalctl -u " + unit + " on its servers. Deleting the Node of a server that is gone for good " +
			"removes its member.",
		changes:    "Use the " + command + " command and its configuration file on each server.",
		etcdAccess: "--etcd-endpoints, with the certificates in /var/lib/rancher/" + command + "/server/tls/etcd",
	}
}

// logsOf returns the next step for a fault on a server. With no name, it is for any of them.
func (p profile) logsOf(server string) string {
	if server == "" {
		return strings.Replace(p.logs, "On NODE", "On each server", 1)
	}
	return strings.ReplaceAll(p.logs, "NODE", ShellQuote(server))
}

// RefuseDistribution is the refusal of a change to a control plane that kubeadm did not make.
func RefuseDistribution(name cluster.DistributionName) *Refusal {
	p := profileOf(name)
	return &Refusal{
		Reason: "this is " + p.label + ", and kubectl-cp changes only control planes that kubeadm made",
		Hint:   p.changes + " cp-health and cp-drain work here.",
	}
}

// MembersAreHidden is for a command that is about etcd's members, on a distribution whose API does not lead to them.
func MembersAreHidden(name cluster.DistributionName) Finding {
	p := profileOf(name)
	finding := Finding{
		Check:    CheckEtcdAccess,
		Severity: SeverityUnknown,
		Subject:  subjectEtcd,
		Message:  "a kubeconfig does not lead to the etcd members of " + p.label,
		Hint:     p.etcd,
	}
	if p.etcdAccess != "" {
		finding.Hint = "Give " + p.etcdAccess + "."
	}
	return finding
}
