package health

import (
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (e *evaluator) checkEtcdServers() {
	if len(e.members.Members) == 0 {
		return
	}
	for _, node := range e.Nodes {
		// kubeadm points a stacked apiserver at its own member alone, on purpose.
		anyRemote := slices.ContainsFunc(node.EtcdServers, func(url string) bool { return !cluster.IsLoopback(url) })
		ownOnly := !anyRemote || !e.Etcd.External && len(node.EtcdServers) == 1
		e.checkDrift(node.Name, "--etcd-servers", node.EtcdServers, ownOnly)
	}
	urls := e.Etcd.KubeadmEndpoints
	if len(urls) > 0 {
		e.checkDrift(subjectControlPlane, "the kubeadm-config ConfigMap", urls, false)
	}
}

// checkEtcdOverrides names an etcd that holds some resources, usually Events, and is not the one that was checked.
func (e *evaluator) checkEtcdOverrides() {
	var others []string
	for _, node := range e.Nodes {
		for _, url := range node.EtcdOverrides {
			// A second etcd often shares the first one's hosts, so only the whole URL tells them apart.
			advertises := func(s cluster.MemberStatus) bool { return slices.Contains(s.ClientURLs, url) }
			checked := slices.Contains(node.EtcdServers, url) || slices.ContainsFunc(e.members.Members, advertises)
			if !checked && !slices.Contains(others, url) {
				others = append(others, url)
			}
		}
	}
	if len(others) == 0 {
		return
	}
	slices.Sort(others)
	if e.readsSeparateEtcd() {
		e.skip("the members of the etcd for Events", "the apiservers can read from it; --etcd-endpoints would ask them")
		return
	}
	message := "--etcd-servers-overrides names a separate etcd, which is neither checked nor scaled: " + list(others)
	hint := "Check it alone, with its certificates: KUBECONFIG=/dev/null " +
		Options{}.CommandLine("health", "--etcd-endpoints", strings.Join(others, ","))
	e.add(SeverityWarning, CheckEtcdOverrides, subjectControlPlane, message, hint)
}

func (e *evaluator) checkDrift(subject, place string, urls []string, mayOmit bool) {
	var strays, unlisted, facts []string
	listed := map[cluster.ID]bool{}
	for _, url := range urls {
		member := e.MemberAt(e.members, subject, url)
		if member != nil {
			listed[member.ID] = true
		} else if !cluster.IsLoopback(url) {
			strays = append(strays, url)
		}
	}
	for _, member := range e.members.Members {
		if !mayOmit && !member.Learner && member.Started() && !listed[member.ID] {
			unlisted = append(unlisted, member.DisplayName())
		}
	}
	if len(strays) > 0 {
		facts = append(facts, "lists "+list(strays)+", where there is no member")
	}
	if len(unlisted) > 0 {
		facts = append(facts, "leaves out "+list(unlisted))
	}
	hint := "Make it list the voters, one apiserver at a time."
	if e.Etcd.External && len(e.Hosts) > 0 {
		voters, _ := e.members.Voters()
		hint = "Update it: " + e.CommandLine("scale", "--etcd", "--replicas", strconv.Itoa(voters))
	}
	usesOtherEtcd := len(strays) > 0 && len(listed) == 0 && subject != subjectControlPlane
	switch {
	case usesOtherEtcd && !e.Unreachable(subject): // A host that is off uses no etcd.
		e.add(SeverityUnknown, CheckEtcdServers, subjectEtcd,
			"the apiserver on "+subject+" uses "+list(strays)+", which is not the etcd that was checked",
			"Check --etcd-endpoints, ETCDCTL_ENDPOINTS and the inventory.")
	case len(facts) > 0:
		e.add(SeverityWarning, CheckEtcdServers, subject, place+" "+strings.Join(facts, ", and "), hint)
	}
}
