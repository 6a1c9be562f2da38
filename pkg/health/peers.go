package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// variant is one value of a setting, and the hosts that have it. It has no Values on those that lack the setting.
type variant struct {
	cluster.Setting
	hosts []string
	// namesHost is true if the value has each host's own name or address in it.
	namesHost bool
	// edited is true if kubeadm would write something else.
	edited bool
}

func (v variant) String() string {
	switch {
	case len(v.Values) == 0:
		return "not set"
	case v.Secret:
		return "set"
	}
	return cmp.Or(v.Value(), "empty")
}

// difference is a setting in which one host departs from most of its peers.
type difference struct {
	host, component string
	own, usual      variant
	// reported is true once an error names it.
	reported bool
}

func (d difference) String() string {
	subject := d.component + "'s " + strings.TrimPrefix(d.own.Label(), "the ")
	if len(d.own.Values) > 0 && len(d.usual.Values) > 0 && (d.own.Secret || d.usual.Secret) {
		return subject + " differs from that on " + list(d.usual.hosts)
	}
	return fmt.Sprintf("%s is %s, and %s on %s", subject, d.own, d.usual, list(d.usual.hosts))
}

// isPerHost reports whether a setting may differ between hosts by design, or has a check of its own.
func (c *setupChecker) isPerHost(component string, s cluster.Setting) bool {
	if s.Kind == cluster.SettingVariable { // RKE2 keeps a digest of each node's files in one.
		return s.Name == "FILE_HASH" || strings.HasSuffix(strings.ToLower(s.Name), "_proxy")
	}
	var names []string
	switch component {
	case nameAPIServer:
		names = []string{"advertise-address", "secure-port", "etcd-servers"}
		if c.Etcd.External { // Installers name these files after each host, or after the first.
			names = append(names, "etcd-certfile", "etcd-keyfile")
		}
	case nameEtcd:
		// After a restore, one member often has a data directory of its own.
		names = []string{"name", "data-dir", "force-new-cluster"}
		if s.Kind == cluster.SettingMount || strings.HasPrefix(s.Name, "initial-") {
			return true
		}
	}
	return s.Kind == cluster.SettingFlag && slices.Contains(names, s.Name)
}

func (c *setupChecker) compareSettings() []difference {
	var differences []difference
	for _, component := range []string{nameAPIServer, nameControllerManager, nameScheduler, nameEtcd, nameKubelet} {
		for _, setting := range c.settingsOf(component) {
			variants := c.variantsOf(component, setting, false)
			generic := c.variantsOf(component, setting, true)
			if len(generic) < len(variants) {
				variants = generic
			}
			for _, own := range variants[1:] {
				for _, host := range own.hosts {
					d := difference{host: host, component: component, own: own, usual: variants[0]}
					differences = append(differences, d)
				}
			}
		}
	}
	return slices.DeleteFunc(differences, c.isHarmless)
}

// settingsOf returns the settings that any host gives a component, without their values.
func (c *setupChecker) settingsOf(component string) []cluster.Setting {
	var all []cluster.Setting
	seen := map[string]bool{}
	for _, host := range c.hosts {
		setup := host.Component(component)
		if setup == nil {
			continue
		}
		for _, s := range setup.Settings {
			if !seen[s.Label()] && !c.isPerHost(component, s) {
				seen[s.Label()] = true
				all = append(all, cluster.Setting{Kind: s.Kind, Name: s.Name})
			}
		}
	}
	return all
}

// variantsOf groups the hosts by their value, the most usual first. In a tie, kubeadm's value is the usual one.
func (c *setupChecker) variantsOf(component string, wanted cluster.Setting, generic bool) []variant {
	var variants []variant
	positions := map[string]int{}
	same := func(s cluster.Setting) bool { return s.Kind == wanted.Kind && s.Name == wanted.Name }
	for _, host := range c.hosts {
		setup := host.Component(component)
		if setup == nil || wanted.Kind == cluster.SettingFile && !slices.ContainsFunc(setup.Settings, same) {
			continue
		}
		own, key := variant{Setting: wanted}, ""
		if at := slices.IndexFunc(setup.Settings, same); at >= 0 {
			own.Setting = setup.Settings[at]
			value := own.Value()
			own.namesHost = setup.Generic[own.Label()] != ""
			if generic && own.namesHost {
				value = setup.Generic[own.Label()]
			}
			key = "=" + strings.Join(slices.Sorted(strings.SplitSeq(value, ",")), ",")
		}
		if _, known := positions[key]; !known {
			own.edited = slices.ContainsFunc(setup.Drift, func(d cluster.Drift) bool { return same(d.Setting) })
			positions[key] = len(variants)
			variants = append(variants, own)
		}
		variants[positions[key]].hosts = append(variants[positions[key]].hosts, host.Name)
	}
	slices.SortStableFunc(variants, func(a, b variant) int { return b.weight() - a.weight() })
	return variants
}

func (v variant) weight() int {
	if v.edited {
		return 2 * len(v.hosts)
	}
	return 2*len(v.hosts) + 1
}

// isHarmless reports whether a difference changes nothing, or has a finding of its own.
func (c *setupChecker) isHarmless(d difference) bool {
	switch d.own.Name {
	case "quota-backend-bytes":
		return len(c.quotas().keys) > 1
	case "leader-elect":
		return d.own.Value() == "false" || d.usual.Value() == "false"
	case "etcd-servers-overrides":
		return !c.usesSecondEtcd(d.host) && !c.usesSecondEtcd(d.usual.hosts[0])
	}
	return false
}

func (c *setupChecker) usesSecondEtcd(host string) bool {
	node := c.Node(host)
	return slices.ContainsFunc(node.EtcdOverrides, func(url string) bool {
		advertises := func(s cluster.MemberStatus) bool { return slices.Contains(s.ClientURLs, url) }
		return !slices.Contains(node.EtcdServers, url) && !slices.ContainsFunc(c.members.Members, advertises)
	})
}

// midUpgrade reports whether a component's versions differ, which has its own finding and changes its flags too.
func (c *setupChecker) midUpgrade(component string) bool {
	var versions []string
	for _, node := range c.Nodes {
		if component != nameEtcd && node.APIServer.Pod != nil {
			versions = appendNew(versions, node.APIServer.Pod.Version)
		}
	}
	for _, ep := range c.Etcd.Endpoints {
		if component == nameEtcd && ep.Answer.OK() {
			versions = appendNew(versions, ep.Version)
		}
	}
	return len(versions) > 1
}

// checkPeers gives each host that departs from its peers one warning.
func (c *setupChecker) checkPeers() {
	for _, host := range c.hosts {
		var found []difference
		var facts []string
		for _, d := range c.differences {
			if d.host == host.Name && !d.reported && !c.midUpgrade(d.component) {
				found, facts = append(found, d), append(facts, d.String())
			}
		}
		if len(found) == 0 {
			continue
		}
		cause := c.findingOn(host.Name, CheckStrayManifest, CheckEncryptionKeys, CheckTokenKeys)
		if cause != nil {
			cause.Symptoms = append(cause.Symptoms, facts...)
			continue
		}
		c.raise(Finding{
			Check:    CheckPeers,
			Severity: SeverityWarning,
			Subject:  host.Name,
			Message:  firstFew(facts, "; "),
			Effect:   "The cluster's behaviour depends on which node serves a request, or leads.",
			Hint:     c.alignHint(found),
		})
	}
}

// findingOn returns the first finding of one of the checks that blames a host, or nil.
func (e *evaluator) findingOn(host string, checks ...string) *Finding {
	for _, f := range e.findings {
		if slices.Contains(checks, f.Check) && (f.Subject == host || slices.Contains(f.Nodes, host)) {
			return f
		}
	}
	return nil
}

// alignHint spreads a flag that only this host has, unless it does harm, and otherwise gives the host the usual value.
func (c *setupChecker) alignHint(differences []difference) string {
	if c.ControlPlane != nil {
		return "Replace the Machine: " + c.CommandLine("rollout", "--node", differences[0].host)
	}
	var args []string
	rest := false
	for _, d := range differences {
		wanted := d.usual
		if len(wanted.Values) == 0 && !d.reported {
			wanted = d.own
		}
		more := setArguments(d.component, wanted.Setting)
		if more == nil || wanted.namesHost || d.component == nameEtcd && c.Etcd.External {
			rest = true
			continue
		}
		args = append(args, more...)
	}
	if len(args) == 0 || c.Setup.Kubeadm == nil {
		return "Make " + differences[0].host + " like its peers, in its own files or in the installer's settings."
	}
	hint := "Make them alike: " + c.rolloutOnHosts(args...)
	if rest {
		hint = "Edit what --set cannot on " + differences[0].host + ". " + hint
	}
	return hint
}

// setArguments returns the arguments with which cp-rollout gives every node a setting, or nil if it cannot.
func setArguments(component string, s cluster.Setting) []string {
	name := strings.TrimPrefix(component, "kube-") + "." + s.Name
	switch {
	case s.Kind != cluster.SettingFlag || len(s.Values) > 1:
		return nil
	case len(s.Values) == 0:
		return []string{"--unset", name}
	case s.Secret:
		return []string{"--set", name + "=VALUE"}
	}
	return []string{"--set", name + "=" + s.Values[0]}
}
