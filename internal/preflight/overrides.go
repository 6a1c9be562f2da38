package preflight

import (
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkEtcdOverrides refuses a removal that would leave an apiserver's --etcd-servers-overrides
// naming a host that has gone. Such a list is usually that of a second etcd, for Events, whose
// membership we do not manage, and which may share a leaving host's certificates. ofEtcd is true if
// the leaving hosts are those of an external etcd.
func (c *checker) checkEtcdOverrides(ofEtcd bool) {
	if !ofEtcd && c.Snapshot.Etcd.External {
		return // The host keeps its etcd.
	}
	for _, node := range c.Snapshot.Nodes {
		if !ofEtcd && plan.Includes(c.Targets.Leaving, node.Name) {
			continue
		}
		overrides := kube.Flag(c.Clients.Facts(node.Name).StaticPod(kube.APIServer), "etcd-servers-overrides")
		for _, t := range c.Targets.Leaving {
			for _, url := range overridesAt(overrides, c.addressesOf(t), node.Name == t.Name) {
				c.fail("etcd-overrides", node.Name,
					"Take that URL out of the flag, in the manifest and in kubeadm-config. "+
						"If it is a member of a second etcd, remove it from that one first.",
					"its apiserver's --etcd-servers-overrides names %s, on %s", url, t.Name)
			}
		}
	}
}

func (c *checker) addressesOf(t plan.Target) []string {
	addresses := []string{t.Name, t.Address}
	host := c.Snapshot.Host(t.Name)
	if host != nil {
		addresses = append(addresses, host.Addresses...)
	}
	member := t.MemberIn(c.Snapshot.Membership())
	if member != nil {
		for _, hostPort := range hostPorts(slices.DeleteFunc(slices.Clone(member.ClientURLs), cluster.IsLoopback)) {
			addresses = append(addresses, hostOf(hostPort))
		}
	}
	return addresses
}

// overridesAt returns the URLs in "group/resource#URL;URL,..." that lead to a host. local is true
// if the apiserver runs on that host.
func overridesAt(overrides string, addresses []string, local bool) []string {
	var found []string
	for override := range strings.SplitSeq(overrides, ",") {
		_, urls, _ := strings.Cut(override, "#")
		for url := range strings.SplitSeq(urls, ";") {
			leadsThere := cluster.PointsAt([]string{url}, addresses) || local && cluster.IsLoopback(url)
			if leadsThere && !slices.Contains(found, url) {
				found = append(found, url)
			}
		}
	}
	return found
}
