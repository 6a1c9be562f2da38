package health

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// certificateWarning leaves time for a change window.
const certificateWarning = 30 * 24 * time.Hour

// kubeletSkew is how many minor versions a kubelet may trail its apiserver.
const kubeletSkew = 3

func (j *judge) checkCertificates() {
	for i := range j.Nodes {
		node := &j.Nodes[i]
		first := j.firstToExpire(node)
		renew := j.CommandLine("rollout", "--expired", "--certs-within", "30d")
		hint := "On " + node.Name + ": kubeadm certs renew all, then restart its control-plane pods."
		if len(j.Hosts) > 0 {
			hint = "Renew it: " + renew
		}
		if j.ControlPlane != nil {
			hint = "Replace the Machine: " + renew
		}
		if first != nil && first.Served && renewedOnDisk(node, j.Time) {
			hint = "The files on " + node.Name + " have been renewed. Restart its control-plane pods, so that they serve them."
		}
		j.checkExpiry(node.Name, first, hint)
	}
	for _, seat := range j.members.Members {
		if seat.Endpoint != nil && j.Node(seat.Host) == nil {
			j.checkExpiry(seat.DisplayName(), seat.Endpoint.Certificate, "Sign a new certificate with etcd's CA, and restart the member.")
		}
	}
	if j.API != nil {
		const hint = "Get a new kubeconfig. For admin.conf: kubeadm certs renew admin.conf"
		finding := j.checkExpiry("kubeconfig", earliest(j.API.Certificates), hint)
		if finding != nil && finding.Severity == SeverityError && unauthenticated(j.API.Answer) {
			finding.Severity = SeverityUnknown // It is our login that has lapsed, which says nothing of the cluster.
		}
	}
}

func renewedOnDisk(node *cluster.Node, now time.Time) bool {
	first := earliest(slices.DeleteFunc(slices.Clone(node.Certificates), func(c cluster.Certificate) bool { return c.Served }))
	return first != nil && first.NotAfter.Sub(now) > certificateWarning
}

func (j *judge) checkExpiry(subject string, c *cluster.Certificate, hint string) *Finding {
	if c == nil || c.NotAfter.Sub(j.Time) > certificateWarning {
		return nil
	}
	name := c.Name
	if c.Served {
		name = "the certificate that " + c.Name + " serves"
	}
	left, date := c.NotAfter.Sub(j.Time), c.NotAfter.UTC().Format("2006-01-02 15:04 MST")
	if left > 0 {
		message := fmt.Sprintf("%s expires in %s, on %s", name, duration.HumanDuration(left), date)
		return j.add(SeverityWarning, CheckCertificate, subject, message, hint)
	}
	message := fmt.Sprintf("%s expired %s ago, on %s", name, duration.HumanDuration(-left), date)
	return j.add(SeverityError, CheckCertificate, subject, message, hint)
}

func (j *judge) certificatesNotRead() []string {
	var missing grouped
	for _, node := range j.Nodes {
		if !slices.ContainsFunc(node.Certificates, func(c cluster.Certificate) bool { return c.Served }) {
			missing.add("the certificate that kube-apiserver serves", node.Name)
		}
		if !slices.ContainsFunc(node.Certificates, func(c cluster.Certificate) bool { return !c.Served }) {
			missing.add("certificates and kubeconfigs on disk", node.Name)
		}
	}
	for _, seat := range j.members.Members {
		if seat.Endpoint == nil || seat.Endpoint.Certificate == nil {
			missing.add("the certificate that etcd serves", seat.DisplayName())
		}
	}
	var lines []string
	for _, key := range missing.keys {
		lines = append(lines, key+" on "+list(missing.names[key]))
	}
	return lines
}

func (j *judge) checkEtcdServers() {
	if len(j.members.Members) == 0 {
		return
	}
	for _, node := range j.Nodes {
		// kubeadm points a stacked apiserver at its own member alone, on purpose.
		ownOnly := !slices.ContainsFunc(node.EtcdServers, func(url string) bool { return !cluster.IsLoopback(url) }) || !j.Etcd.External && len(node.EtcdServers) == 1
		j.checkDrift(node.Name, "--etcd-servers", node.EtcdServers, ownOnly)
	}
	if urls := j.Etcd.KubeadmEndpoints; len(urls) > 0 {
		j.checkDrift(subjectControlPlane, "the kubeadm-config ConfigMap", urls, false)
	}
}

// checkEtcdOverrides names an etcd that holds some resources, usually Events, and is not the one that was checked.
func (j *judge) checkEtcdOverrides() {
	var others []string
	for _, node := range j.Nodes {
		for _, url := range node.EtcdOverrides {
			// A second etcd often shares the first one's hosts, so only the whole URL tells them apart.
			advertises := func(s cluster.MemberStatus) bool { return slices.Contains(s.ClientURLs, url) }
			checked := slices.Contains(node.EtcdServers, url) || slices.ContainsFunc(j.members.Members, advertises)
			if !checked && !slices.Contains(others, url) {
				others = append(others, url)
			}
		}
	}
	if len(others) == 0 {
		return
	}
	slices.Sort(others)
	message := "--etcd-servers-overrides names a separate etcd, which is neither checked nor scaled: " + list(others)
	hint := "Check it alone, with its certificates: KUBECONFIG=/dev/null " +
		Options{}.CommandLine("health", "--etcd-endpoints", strings.Join(others, ","))
	j.add(SeverityWarning, CheckEtcdOverrides, subjectControlPlane, message, hint)
}

func (j *judge) checkDrift(subject, place string, urls []string, mayOmit bool) {
	var strays, unlisted, facts []string
	listed := map[cluster.ID]bool{}
	for _, url := range urls {
		if seat := j.MemberAt(j.members, subject, url); seat != nil {
			listed[seat.ID] = true
		} else if !cluster.IsLoopback(url) {
			strays = append(strays, url)
		}
	}
	for _, seat := range j.members.Members {
		if !mayOmit && !seat.Learner && seat.Started() && !listed[seat.ID] {
			unlisted = append(unlisted, seat.DisplayName())
		}
	}
	if len(strays) > 0 {
		facts = append(facts, "lists "+list(strays)+", where there is no member")
	}
	if len(unlisted) > 0 {
		facts = append(facts, "leaves out "+list(unlisted))
	}
	hint := "Make it list the voters, one apiserver at a time."
	if j.Etcd.External && len(j.Hosts) > 0 {
		voters, _ := j.members.Voters()
		hint = "Update it: " + j.CommandLine("scale", "--etcd", "--replicas", strconv.Itoa(voters))
	}
	switch {
	case len(strays) > 0 && len(listed) == 0 && subject != subjectControlPlane && !j.Unreachable(subject): // A host that is off uses no etcd.
		j.add(SeverityUnknown, CheckEtcdServers, subjectEtcd, "the apiserver on "+subject+" uses "+list(strays)+", which is not the etcd that was checked",
			"Check --etcd-endpoints, ETCDCTL_ENDPOINTS and the inventory.")
	case len(facts) > 0:
		j.add(SeverityWarning, CheckEtcdServers, subject, place+" "+strings.Join(facts, ", and "), hint)
	}
}

func (j *judge) checkShape() {
	voters, _ := j.members.Voters()
	if voters > 0 && voters%2 == 0 {
		j.add(SeverityWarning, CheckEtcdEvenCount, subjectEtcd, fmt.Sprintf("%d voters tolerate no more failures than %d would", voters, voters-1), "Add or remove one, for an odd count.")
	}
	var zones grouped
	for _, seat := range j.members.Members {
		if node := j.Node(seat.Host); !seat.Learner && node != nil && node.Zone != "" {
			zones.add(node.Zone, node.Name)
		}
	}
	for _, zone := range zones.keys {
		if names := zones.names[zone]; voters >= 3 && voters-len(names) < cluster.Majority(voters) {
			j.add(SeverityWarning, CheckEtcdZones, subjectEtcd, fmt.Sprintf("zone %s holds %d of %d voters (%s), so losing it loses quorum", zone, len(names), voters, list(names)),
				"Spread the voters over three zones, if there are three.")
		}
	}
}

func (j *judge) checkVersions() {
	const finish = "Finish the upgrade."
	var etcds, apiServers grouped
	for _, seat := range j.members.Members {
		if seat.Responded() {
			etcds.add(seat.Endpoint.Version, seat.DisplayName())
		}
	}
	if len(etcds.keys) > 1 {
		j.add(SeverityWarning, CheckEtcdVersionSkew, subjectEtcd, "the members run different versions: "+etcds.String(), finish)
	}
	for _, node := range j.Nodes {
		if node.APIServer.Pod == nil {
			continue
		}
		server, err := version.ParseGeneric(node.APIServer.Pod.Version)
		if err != nil { // The image is named by digest or by a private tag.
			continue
		}
		apiServers.add("v"+server.String(), node.Name)
		if kubelet, err := version.ParseGeneric(node.KubeletVersion); err == nil && (kubelet.Minor() > server.Minor() || kubelet.Minor()+kubeletSkew < server.Minor()) {
			j.add(SeverityWarning, CheckVersionSkew, node.Name, fmt.Sprintf("kubelet v%s is not supported with kube-apiserver v%s", kubelet, server),
				"A kubelet may trail its apiserver by three minor versions, and may not lead it.")
		}
	}
	if len(apiServers.keys) > 1 {
		j.add(SeverityWarning, CheckVersionSkew, subjectControlPlane, "the apiservers run different versions: "+apiServers.String(), finish)
	}
}

func (j *judge) checkOperation() {
	for _, host := range j.Hosts {
		if host.Renewal != nil {
			j.add(SeverityWarning, CheckOperation, host.Name, "a renewal of its certificates is running, or was interrupted", "If it was, finish it: "+j.CommandLine("rollout", "--expired"))
		}
		// Any other operation that stops an apiserver keeps a record.
		if host.APIServerStopped && j.Operation == nil && j.members.OnHost(host.Name) != nil {
			j.add(SeverityWarning, CheckOperation, host.Name,
				"its apiserver is stopped for a defragmentation that is running, or was killed",
				"If it was killed, run it again: "+j.CommandLine("etcd defrag"))
		}
	}
	op := j.Operation
	if op == nil {
		return
	}
	began := fmt.Sprintf("%q, begun %s ago by %s,", op.Summary, duration.HumanDuration(max(j.Time.Sub(op.Started), 0)), op.Actor)
	if op.Running {
		j.add(SeverityWarning, CheckOperation, subjectControlPlane, began+" is running", "Let it finish.")
		return
	}
	j.add(SeverityWarning, CheckOperation, subjectControlPlane, began+" was interrupted", "Finish it: "+op.Command)
}
