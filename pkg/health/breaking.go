package health

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const effectTokens = "Pods get 401 from the API, depending on which apiserver issued their token and which they reach."

// checkBreakingDifferences raises an error for each host whose flags make requests fail that its peers serve.
func (c *setupChecker) checkBreakingDifferences() {
	if c.changing() {
		return
	}
	for _, host := range c.hosts {
		var found []difference
		var facts, effects []string
		for i := range c.differences {
			d := &c.differences[i]
			if d.host != host.Name || d.own.Kind != cluster.SettingFlag {
				continue
			}
			effect := c.breakage(*d)
			if effect != "" {
				d.reported = true
				found, facts, effects = append(found, *d), append(facts, d.String()), appendNew(effects, effect)
			}
		}
		if len(found) == 0 {
			continue
		}
		finding := c.raise(Finding{
			Check:    CheckPeers,
			Severity: SeverityError,
			Subject:  host.Name,
			Message:  firstFew(facts, "; "),
			Effect:   strings.Join(effects, " "),
			Hint:     c.alignHint(found),
			Blocks:   []Change{AddingNode, RemovingNode},
		})
		if slices.Contains(effects, effectTokens) {
			c.explains(finding, topicTokens, host.Name)
		}
		if slices.Contains(effects, effectKubeletAccess) {
			c.explains(finding, topicKubeletAccess, host.Name)
		}
	}
}

// breakage returns what fails because of a difference in a flag, and nothing unless that is certain.
func (c *setupChecker) breakage(d difference) string {
	own := c.Setup.Host(d.host).Component(d.component)
	peer := c.Setup.Host(d.usual.hosts[0]).Component(d.component)
	switch d.component {
	case nameAPIServer:
		if c.apiServerServes(d.host) && slices.ContainsFunc(d.usual.hosts, c.apiServerServes) {
			return c.apiServerBreakage(d, own, peer)
		}
	case nameControllerManager, nameScheduler:
		inFile := own.Flag("config") != nil || peer.Flag("config") != nil
		otherLease := lastOr(d.own.Values, d.component) != lastOr(d.usual.Values, d.component)
		if d.own.Name == "leader-elect-resource-name" && otherLease && !inFile {
			return "More than one " + d.component + " is active, and they undo or repeat each other's work."
		}
	}
	return ""
}

func (c *setupChecker) apiServerBreakage(d difference, own, peer *cluster.ComponentSetup) string {
	differs := func(fallback string) bool { return lastOr(d.own.Values, fallback) != lastOr(d.usual.Values, fallback) }
	effects := map[string]struct {
		applies bool
		effect  string
	}{
		"service-account-issuer": {!acceptsTokens(own, peer) || !acceptsTokens(peer, own), effectTokens},
		"api-audiences":          {!acceptsTokens(own, peer) || !acceptsTokens(peer, own), effectTokens},
		"authorization-mode": {
			lacksAuthorizer(own, peer), "It refuses requests of kubelets or users that its peers allow.",
		},
		"etcd-prefix": {differs("/registry"), "It reads and writes other objects than its peers do."},
		"etcd-servers-overrides": {
			splitsResources(d), "It keeps some resources in another etcd than its peers do.",
		},
		"runtime-config":          {disablesStableAPI(d), "It answers 404 for an API that its peers serve."},
		"service-node-port-range": {differs("30000-32767"), "Creating a Service with a node port fails at random."},
		"service-cluster-ip-range": {
			primaryRange(d.own.Values) != primaryRange(d.usual.Values) && !c.hasServiceCIDRs(d.host),
			"Creating a Service fails at random.",
		},
		"allow-privileged": {
			lastOr(d.own.Values, "false") == "false" && differs("false"),
			"It refuses privileged pods, such as a CNI's.",
		},
	}
	if rule, known := effects[d.own.Name]; known && rule.applies {
		return rule.effect
	}
	return c.lostMeans(d, own)
}

// lostMeans covers a means of authentication that most apiservers have, and on which clients therefore rely.
// One that only a few have is new, and nobody can rely on it yet.
func (c *setupChecker) lostMeans(d difference, own *cluster.ComponentSetup) string {
	established := len(d.usual.Values) > 0 && 2*len(d.usual.hosts) > len(c.Nodes)
	if !established {
		return ""
	}
	const effectLogin = "Those who log in that way get 401 whenever they reach this apiserver."
	switch d.own.Name {
	case "oidc-issuer-url", "oidc-client-id":
		if own.Flag("authentication-config") == nil {
			return effectLogin
		}
	case "client-ca-file", "token-auth-file", "authentication-token-webhook-config-file":
		if len(d.own.Values) == 0 {
			return effectLogin
		}
	case "kubelet-client-certificate":
		if len(d.own.Values) == 0 {
			return effectKubeletAccess
		}
	}
	return ""
}

func lastOr(values []string, fallback string) string {
	if len(values) == 0 {
		return fallback
	}
	return values[len(values)-1]
}

func items(values []string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool { return r == ',' || r == ' ' })
}

// acceptsTokens reports whether one apiserver accepts the issuer and an audience of another's tokens.
func acceptsTokens(verifier, signer *cluster.ComponentSetup) bool {
	audiences := func(setup *cluster.ComponentSetup) []string {
		if given := items(setup.Flag("api-audiences")); len(given) > 0 {
			return given
		}
		return setup.Flag("service-account-issuer")
	}
	issuers := signer.Flag("service-account-issuer")
	if len(issuers) == 0 {
		return true
	}
	return slices.Contains(verifier.Flag("service-account-issuer"), issuers[0]) &&
		overlap(audiences(verifier), audiences(signer))
}

func lacksAuthorizer(own, peer *cluster.ComponentSetup) bool {
	modes, usual := items(own.Flag("authorization-mode")), items(peer.Flag("authorization-mode"))
	if len(modes) == 0 || slices.Contains(modes, "AlwaysAllow") {
		return false
	}
	return slices.ContainsFunc([]string{"Node", "RBAC"}, func(mode string) bool {
		return slices.Contains(usual, mode) && !slices.Contains(modes, mode)
	})
}

// splitsResources is false for Events alone, which nothing depends on.
func splitsResources(d difference) bool {
	resources := func(values []string) []string {
		var names []string
		for _, override := range items(values) {
			name, _, _ := strings.Cut(override, "#")
			if !strings.HasSuffix(name, "/events") {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		return names
	}
	return !slices.Equal(resources(d.own.Values), resources(d.usual.Values))
}

var stableAPIOff = regexp.MustCompile(`(^|/)(v\d+(/\w+)?|all|ga)=false$`)

func disablesStableAPI(d difference) bool {
	return slices.ContainsFunc(items(d.own.Values), func(item string) bool {
		return stableAPIOff.MatchString(item) && !slices.Contains(items(d.usual.Values), item)
	})
}

func primaryRange(values []string) string {
	first, _, _ := strings.Cut(lastOr(values, ""), ",")
	return first
}

// hasServiceCIDRs reports whether the apiserver may take its ranges from objects, as it does from Kubernetes 1.33 on.
func (c *setupChecker) hasServiceCIDRs(host string) bool {
	pod := c.Node(host).APIServer.Pod
	if pod == nil {
		return true
	}
	running, err := version.ParseGeneric(pod.Version)
	return err != nil || running.AtLeast(version.MajorMinor(1, 33))
}
