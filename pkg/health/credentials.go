package health

import (
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// credentialFault is what is wrong with a credential. Hosts that have the same one share a finding.
type credentialFault struct {
	check, file, fact string
	use               cluster.CredentialUse
	severity          Severity
	// usual is true if the credential has the identity that kubeadm gives it.
	usual bool
	// unusable is true if no process can start with it.
	unusable bool
}

// checkCredentials reports the first fault of each credential that a process is told to use.
func (c *setupChecker) checkCredentials() {
	var faults []credentialFault
	hostsWith := map[credentialFault][]string{}
	for _, host := range slices.Concat(c.hosts, c.workers) {
		for _, credential := range host.Credentials {
			fault := c.faultOf(host, credential)
			if fault.fact == "" {
				continue
			}
			if hostsWith[fault] == nil {
				faults = append(faults, fault)
			}
			hostsWith[fault] = appendNew(hostsWith[fault], host.Name)
		}
	}
	for _, fault := range faults {
		c.reportCredential(fault, hostsWith[fault])
	}
}

func (c *setupChecker) reportCredential(fault credentialFault, hosts []string) {
	r := roleOf(fault.use)
	finding := blame(fault.check, hosts)
	finding.Severity = fault.severity
	finding.Message = fault.file + onHosts(hosts) + " " + fault.fact
	finding.Effect = r.effect
	finding.Hint = c.reissueHint(r, fault.file, hosts)
	finding.Blocks = []Change{RemovingNode}
	switch {
	case fault.check == CheckCertificate && c.Node(hosts[0]) != nil && fault.use != cluster.UseKubelet:
		finding.Hint = "Renew it: " + c.CommandLine("rollout", "--expired", "--certs-within", "30d")
	case fault.check == CheckCredentialForbidden && fault.usual:
		finding.Hint = "Restore its ClusterRoleBinding. An apiserver restores Kubernetes' own when it restarts."
	}
	if fault.severity == SeverityWarning && !r.minor {
		finding.Effect = "If it is in use, or once it is: " + r.effect
	}
	raised := c.raise(finding)
	if fault.severity != SeverityError {
		return
	}
	if r.topic != "" {
		c.explains(raised, r.topic, hosts...)
	}
	for _, host := range hosts {
		ownsHost := fault.use != cluster.UseScheduler && fault.use != cluster.UseControllerManager
		if ownsHost && c.processFails(host, fault) {
			c.makeCause(raised, host)
		}
	}
}

// processFails reports whether the process that depends on a credential is seen to be failing.
func (c *setupChecker) processFails(host string, fault credentialFault) bool {
	node := c.Node(host)
	switch fault.use {
	case cluster.UseKubeletClient, cluster.UseFrontProxy:
		return fault.unusable && c.apiServerFails(host)
	case cluster.UseScheduler:
		return node != nil && node.Scheduler.Probe.Unhealthy()
	case cluster.UseControllerManager:
		return node != nil && node.ControllerManager.Probe.Unhealthy()
	case cluster.UseServing, cluster.UseEtcdClient:
		return c.apiServerFails(host)
	case cluster.UseEtcdServer:
		return c.memberFails(host) || !c.Etcd.External && c.apiServerFails(host)
	case cluster.UseEtcdPeer:
		return c.memberFails(host)
	case cluster.UseKubelet:
		return node != nil && (node.NotReady != "" || node.Kubelet.Unhealthy())
	}
	return false
}

func (c *setupChecker) faultOf(host *cluster.HostSetup, credential cluster.Credential) credentialFault {
	r := roleOf(credential.Use)
	fault := credentialFault{check: CheckCredentialInvalid, file: credential.File, use: credential.Use}
	// A process goes on with what it has read, and with the connections that it has. Where the probes would show
	// the effect, they decide.
	certain := !credential.Pending && !r.probed
	expired := !credential.NotAfter.IsZero() && credential.NotAfter.Before(c.Time)
	switch {
	case credential.Use == cluster.UseSigner && credential.Unusable != "" && slices.Contains(c.foreign, host.Name):
		// The finding about its CA has the same repair.
	case credential.Unusable != "":
		fault.fact, fault.unusable, certain = credential.Unusable, true, false
	case expired && r.minor: // The check of expiry reports it.
	case expired:
		fault.check, fault.fact, certain = CheckCertificate, "has expired", true
	default:
		fault.fact = c.whyRefused(host, credential)
	}
	// If the apiservers authorize differently, the answer of one of them says nothing about the credential.
	disputed := slices.ContainsFunc(c.differences, func(d difference) bool {
		return d.own.Name == "authorization-mode"
	})
	if fault.fact == "" && !expired && !disputed && !slices.Contains(c.foreign, host.Name) {
		var denied bool
		fault.check = CheckCredentialForbidden
		fault.fact, denied = whyForbidden(host.Name, credential)
		fault.usual, certain = r.isUsual(credential, host.Name), certain && denied
	}
	fault.severity = SeverityWarning
	if !r.minor && !host.Worker && (certain || c.processFails(host.Name, fault)) {
		fault.severity = SeverityError
	}
	return fault
}

// validityMargin allows for a certificate that was signed a moment ago, on a host whose clock is a little ahead.
const validityMargin = time.Minute

// whyRefused says why a handshake with a credential fails, if it does.
func (c *setupChecker) whyRefused(host *cluster.HostSetup, credential cluster.Credential) string {
	r := roleOf(credential.Use)
	switch {
	case credential.NotBefore.After(c.Time.Add(validityMargin)):
		return "is not valid before " + credential.NotBefore.UTC().Format("2006-01-02 15:04 MST")
	case r.server && !credential.ForServers:
		return "is not valid for a server: its extended key usage lacks serverAuth"
	case r.client && !credential.ForClients:
		return "is not valid for a client: its extended key usage lacks clientAuth"
	case slices.Contains(c.foreign, host.Name):
		return ""
	}
	if refusing := c.refusers(host.Name, credential); len(refusing) > 0 {
		where := " on " + list(refusing)
		if slices.Equal(refusing, []string{host.Name}) {
			where = " there"
		}
		return "is not signed by a CA that " + r.verifier + where + " trusts"
	}
	if c.trustsNoAPIServer(credential) {
		return "has a CA that has signed no apiserver's certificate"
	}
	return c.missingName(host, credential)
}

// refusers names the hosts to which a credential is presented, and that do not trust its CA.
func (c *setupChecker) refusers(owner string, credential cluster.Credential) []string {
	r := roleOf(credential.Use)
	withOwnEtcd := credential.Use == cluster.UseEtcdClient || credential.Use == cluster.UseEtcdServer
	local := withOwnEtcd && !c.Etcd.External || c.Node(owner) != nil && c.pointsAtItself(owner, credential.Server)
	var refusing []string
	accepted := false
	for _, host := range c.hosts {
		store := storeOf(host, r.verifiedBy)
		switch {
		case store == nil, store.Pending, len(store.CAs) == 0, local && host.Name != owner:
		case slices.Contains(c.foreign, host.Name):
		case credential.Use == cluster.UseEtcdPeer && host.Name == owner:
		case overlap(store.CAs, credential.Issuers):
			accepted = true
		default:
			refusing = append(refusing, host.Name)
		}
	}
	if accepted && credential.Use == cluster.UseFrontProxy { // Aggregated APIs trust the CAs of all apiservers.
		return nil
	}
	return refusing
}

func (c *setupChecker) trustsNoAPIServer(kubeconfig cluster.Credential) bool {
	var issuers []string
	for _, host := range c.hosts {
		if host.Component(nameAPIServer).Flag("tls-sni-cert-key") != nil {
			return false
		}
		for _, credential := range host.Credentials {
			if credential.Use == cluster.UseServing && !credential.Pending {
				issuers = append(issuers, credential.Issuers...)
			}
		}
	}
	return len(issuers) > 0 && len(kubeconfig.ServerCAs) > 0 && !overlap(issuers, kubeconfig.ServerCAs)
}

// missingName covers etcd's certificates and the front proxy's. The apiserver's is judged as it is served.
func (c *setupChecker) missingName(host *cluster.HostSetup, credential cluster.Credential) string {
	member := c.members.OnHost(host.Name)
	var urls []string
	switch {
	case credential.Use == cluster.UseFrontProxy:
		var allowed []string
		for _, peer := range c.hosts {
			allowed = append(allowed, items(peer.Component(nameAPIServer).Flag("requestheader-allowed-names"))...)
		}
		if len(allowed) > 0 && !slices.Contains(allowed, credential.User) {
			return fmt.Sprintf("names %q, which is not in --requestheader-allowed-names", credential.User)
		}
	case member == nil:
	case credential.Use == cluster.UseEtcdPeer && len(c.members.Members) > 1:
		urls = member.PeerURLs
	case credential.Use == cluster.UseEtcdServer:
		urls = c.urlsOf(member)
	}
	for _, raw := range urls {
		u, err := url.Parse(raw)
		if err == nil && u.Scheme == "https" && !covers(credential.Names, u.Hostname()) {
			return "lacks " + u.Hostname() + ", at which the member is reached"
		}
	}
	return ""
}

// urlsOf returns the URLs by which the apiservers reach a member.
func (c *setupChecker) urlsOf(member *cluster.MemberStatus) []string {
	var urls []string
	for _, node := range c.Nodes {
		for _, raw := range node.EtcdServers {
			at := c.MemberAt(c.members, node.Name, raw)
			if at != nil && at.ID == member.ID {
				urls = append(urls, raw)
			}
		}
	}
	return urls
}

// whyForbidden goes by the API's own answer. Without one, an unusual identity is only a reason for doubt.
func whyForbidden(host string, credential cluster.Credential) (fact string, denied bool) {
	usual := roleOf(credential.Use).isUsual(credential, host)
	identity := fmt.Sprintf("names the user %q", credential.User)
	if len(credential.Groups) > 0 {
		identity += " in " + list(credential.Groups)
	}
	switch {
	case credential.Needs == "", credential.Access == cluster.OK:
		return "", false
	case credential.Access == cluster.Failed && usual:
		return identity + ", who may not " + credential.Needs + ", although that is its usual identity", true
	case credential.Access == cluster.Failed:
		return identity + ", who may not " + credential.Needs, true
	case usual:
		return "", false
	}
	return identity + ", which is unusual, and the API did not say whether it may " + credential.Needs, false
}

// expiryReported reports whether the check of credentials has named a node's certificate as expired.
func (e *evaluator) expiryReported(node string, certificate *cluster.Certificate) bool {
	if certificate == nil || e.Setup == nil || e.Setup.Host(node) == nil || e.findingOn(node, CheckCertificate) == nil {
		return false
	}
	return slices.ContainsFunc(e.Setup.Host(node).Credentials, func(c cluster.Credential) bool {
		return c.NotAfter.Equal(certificate.NotAfter) && !roleOf(c.Use).minor
	})
}

// checkKubeletExpiry covers the certificates that the check of expiry does not read: the workers', and those that a
// kubelet reports. A kubelet renews its own when a tenth of its life is left at the latest, so this one is stuck.
func (c *setupChecker) checkKubeletExpiry() {
	const hint = "Check rotateCertificates in its configuration, and that its requests are approved: kubectl get csr"
	for _, host := range slices.Concat(c.hosts, c.workers) {
		expiry, lead := host.KubeletExpiry, time.Duration(0)
		for _, credential := range host.Credentials {
			if credential.Use == cluster.UseKubelet && host.Worker {
				expiry, lead = credential.NotAfter, credential.NotAfter.Sub(credential.NotBefore)/10
			}
		}
		// Without its lifetime, a short-lived certificate cannot be told from a stuck one until it has expired.
		if lead == 0 && !c.signsShortLived() {
			lead = certificateWarning
		}
		if expiry.IsZero() || expiry.Sub(c.Time) > lead || c.findingOn(host.Name, CheckCertificate) != nil {
			continue
		}
		certificate := &cluster.Certificate{Name: "the kubelet's client certificate", NotAfter: expiry}
		finding := c.checkExpiry(host.Name, certificate, hint)
		if finding != nil {
			finding.Severity, finding.Narrow = SeverityWarning, true
		}
	}
}

func (c *setupChecker) signsShortLived() bool {
	return slices.ContainsFunc(c.hosts, func(h *cluster.HostSetup) bool {
		flag := h.Component(nameControllerManager).Flag("cluster-signing-duration")
		duration, err := time.ParseDuration(lastOr(flag, ""))
		return err == nil && duration/10 < certificateWarning
	})
}
