package health

import (
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkKubeadmDrift reports, in one warning, what all the nodes have and kubeadm-config does not.
// Whatever differs between the nodes has been reported as that.
func (c *setupChecker) checkKubeadmDrift() {
	if c.Setup.Kubeadm == nil || c.Setup.Kubeadm.ByClusterAPI || c.ControlPlane != nil {
		return
	}
	var facts, args []string
	rest := false
	for _, component := range []string{nameAPIServer, nameControllerManager, nameScheduler, nameEtcd} {
		var labels []string
		for _, drift := range c.commonDrift(component) {
			labels = append(labels, driftLabel(drift.Drift))
			more := setArguments(component, drift.Setting)
			if more == nil || drift.namesHost {
				rest = true
				continue
			}
			args = append(args, more...)
		}
		if len(labels) > 0 {
			facts = append(facts, component+" ("+firstFew(labels, ", ")+")")
		}
	}
	if names := c.namesAddedByHand(); len(names) > 0 {
		facts, rest = append(facts, "the apiservers' certificates ("+firstFew(names, ", ")+")"), true
	}
	if len(facts) == 0 {
		return
	}
	var hints []string
	if rest {
		edit := "kubectl -n kube-system edit configmap kubeadm-config"
		hints = append(hints, "Record what --set cannot: "+edit)
	}
	if len(args) > 0 {
		hints = append(hints, "Record the flags: "+c.rolloutOnHosts(args...))
	}
	c.raise(Finding{
		Check:    CheckKubeadmDrift,
		Severity: SeverityWarning,
		Subject:  subjectControlPlane,
		Message:  "the nodes differ from kubeadm-config in " + strings.Join(facts, "; "),
		Effect:   "A kubeadm upgrade or kubeadm join loses that, unless it is given as --patches.",
		Hint:     strings.Join(hints, ". "),
	})
}

func driftLabel(drift cluster.Drift) string {
	switch {
	case len(drift.Values) == 0:
		return "no " + strings.TrimPrefix(drift.Label(), "the ")
	case drift.Kind == cluster.SettingImage:
		return "the image " + drift.Value() + " for " + strings.Join(drift.Kubeadm, ",")
	}
	return drift.Label()
}

type sharedDrift struct {
	cluster.Drift
	namesHost bool
}

func (c *setupChecker) commonDrift(component string) []sharedDrift {
	at := slices.IndexFunc(c.hosts, func(h *cluster.HostSetup) bool { return h.Component(component) != nil })
	if at < 0 || c.midUpgrade(component) {
		return nil
	}
	first := c.hosts[at].Component(component)
	var common []sharedDrift
	for _, drift := range first.Drift {
		lacks := func(h *cluster.HostSetup) bool {
			setup := h.Component(component)
			same := func(d cluster.Drift) bool { return d.Label() == drift.Label() }
			return setup != nil && !slices.ContainsFunc(setup.Drift, same)
		}
		differs := func(d difference) bool { return d.component == component && d.own.Label() == drift.Label() }
		// Other checks compare the lists of etcd's members, and installers name the files for it after each host.
		covered := c.Etcd.External && component == nameAPIServer && c.isPerHost(component, drift.Setting) ||
			drift.Name == "force-new-cluster"
		if !covered && !slices.ContainsFunc(c.hosts, lacks) && !slices.ContainsFunc(c.differences, differs) {
			common = append(common, sharedDrift{drift, first.Generic[drift.Label()] != ""})
		}
	}
	return common
}

// namesAddedByHand returns the names that every apiserver's certificate has, and a new one's would lack.
func (c *setupChecker) namesAddedByHand() []string {
	served := c.servedNames()
	if len(served) < 2 {
		return nil
	}
	var added []string
	for _, name := range served[0].names {
		known := covers(c.Setup.Kubeadm.ServingNames, name) || name == serviceAddress(served[0].host)
		if !known && c.nodeAt(name) == nil && holders(served, name) == len(served) {
			added = append(added, name)
		}
	}
	return added
}

// checkManifests reports copies among the static pods, and processes that do not run as their files say.
func (c *setupChecker) checkManifests() {
	for _, host := range c.hosts {
		var notLoaded []string
		for _, setup := range host.Components {
			if len(setup.Unapplied) > 0 {
				labels := firstFew(setup.Unapplied, ", ")
				notLoaded = append(notLoaded, "the running "+setup.Name+" differs from its manifest in "+labels)
			}
			if len(setup.Outdated) > 0 {
				notLoaded = append(notLoaded, list(setup.Outdated)+" changed after "+setup.Name+" started")
			}
		}
		cause := c.checkStrayManifests(host)
		if cause == nil {
			cause = c.findingOn(host.Name, CheckTokenKeys, CheckEncryptionKeys, CheckCredentialInvalid,
				CheckCredentialForbidden, CheckAuthority, CheckCertificate)
		}
		switch {
		case len(notLoaded) == 0 || c.changing():
		case cause != nil:
			cause.Symptoms = append(cause.Symptoms, notLoaded...)
		case !c.addSymptom(host.Name, strings.Join(notLoaded, "; ")):
			c.raise(Finding{
				Check:    CheckNotLoaded,
				Severity: SeverityWarning,
				Subject:  host.Name,
				Message:  strings.Join(notLoaded, "; "),
				Effect:   "The change takes effect, untested, whenever the process next restarts.",
				Hint:     c.repairHint("If that lasts, read journalctl -u kubelet.", []string{host.Name}),
			})
		}
	}
}

func (c *setupChecker) checkStrayManifests(host *cluster.HostSetup) *Finding {
	if len(host.StrayManifests) == 0 {
		return nil
	}
	var facts, files []string
	for _, stray := range host.StrayManifests {
		facts = append(facts, stray.File+" defines the pod "+stray.Pod+" a second time")
		files = append(files, ShellQuote(stray.File))
	}
	return c.raise(Finding{
		Check:    CheckStrayManifest,
		Severity: SeverityWarning,
		Subject:  host.Name,
		Message:  firstFew(facts, "; "),
		Effect:   "The kubelet may run either file, whatever its name, so edits and upgrades can be silently undone.",
		Hint:     "On " + host.Name + ": mv " + strings.Join(files, " ") + " /root/",
	})
}

func (c *setupChecker) checkForceNewCluster() {
	for _, host := range c.hosts {
		if lastOr(host.Component(nameEtcd).Flag("force-new-cluster"), "false") == "false" {
			continue
		}
		c.raise(Finding{
			Check:    CheckEtcdForceNewCluster,
			Severity: SeverityWarning,
			Subject:  host.Name,
			Message:  "etcd is still set to --force-new-cluster",
			Effect:   "At its next restart it drops every other member, and the cluster splits in two.",
			Hint:     "Delete that setting from etcd's manifest or environment file on " + host.Name + ".",
		})
	}
}

// checkKubeletVersions finds the upgrade that stopped after kubeadm's part. Any greater skew has been reported.
func (c *setupChecker) checkKubeletVersions() {
	var versions grouped
	for _, node := range c.Nodes {
		if node.KubeletVersion != "" {
			versions.add(node.KubeletVersion, node.Name)
		}
	}
	reported := slices.ContainsFunc(c.findings, func(f *Finding) bool { return f.Check == CheckVersionSkew })
	if len(versions.keys) < 2 || reported || c.Operation != nil {
		return
	}
	c.raise(Finding{
		Check:    CheckVersionSkew,
		Severity: SeverityWarning,
		Subject:  subjectControlPlane,
		Message:  "the kubelets run different versions: " + versions.String(),
		Hint:     "Finish the upgrade.",
	})
}

func (c *setupChecker) quotas() *grouped {
	var quotas grouped
	for _, member := range c.members.Members {
		switch {
		case !member.Responded() || member.Endpoint.Quota == 0:
		case member.Endpoint.Quota < 0:
			quotas.add("none", member.DisplayName())
		default:
			quotas.add(mebibytes(member.Endpoint.Quota), member.DisplayName())
		}
	}
	return &quotas
}

func (c *setupChecker) checkQuotas() {
	quotas := c.quotas()
	if len(quotas.keys) < 2 {
		return
	}
	var largest int64
	for _, ep := range c.Etcd.Endpoints {
		largest = max(largest, ep.Quota)
	}
	hint := "Give every member the same ETCD_QUOTA_BACKEND_BYTES, and restart them one at a time."
	if !c.Etcd.External && c.ControlPlane == nil {
		hint = "Make them alike: " + c.rolloutOnHosts("--set", "etcd.quota-backend-bytes="+decimal(largest))
	}
	c.raise(Finding{
		Check:    CheckEtcdQuota,
		Severity: SeverityWarning,
		Subject:  subjectEtcd,
		Message:  "the members have different quotas: " + quotas.String(),
		Effect:   "The whole cluster refuses writes once the smallest is reached.",
		Hint:     hint,
	})
}
