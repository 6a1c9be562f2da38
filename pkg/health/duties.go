package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// refusal is an apiserver that does not accept the tokens which another signs, or its own.
type refusal struct{ verifier, signer string }

func (e *evaluator) checkTokens() {
	var refusals []refusal
	var bySigners grouped
	for _, server := range e.Serving.APIServers {
		for _, signer := range server.RefusesTokensOf {
			refusals = append(refusals, refusal{server.Node, signer})
		}
		if len(server.RefusesTokensOf) > 0 {
			bySigners.add(cmp.Or(list(server.RefusesTokensOf), "it"), server.Node)
		}
	}
	if len(refusals) == 0 {
		return
	}
	var facts []string
	for _, signers := range bySigners.keys {
		facts = append(facts, "signed on "+signers+" are refused by "+apiServersOn(bySigners.names[signers]))
	}
	odd := oddOnesOut(refusals)
	e.raiseUnless(about(odd, Finding{
		Check:    CheckTokens,
		Severity: SeverityError,
		Message:  "service-account tokens " + strings.Join(facts, ", and those "),
		Effect:   "Pods get 401 Unauthorized from the API on a share of their requests.",
		Hint: "Give every apiserver the same sa.key, sa.pub and --service-account-issuer, and then: " +
			e.restartCommand(odd) + "." + e.lookCloser(),
		Blocks: []Change{RemovingNode, AddingNode},
	}), e.causeOf(topicTokens, ""))
}

// oddOnesOut returns few nodes that have a part in every refusal. Where two sides are equal, it names both.
func oddOnesOut(refusals []refusal) (odd []string) {
	for len(refusals) > 0 {
		parts := map[string]int{}
		for _, r := range refusals {
			parts[r.verifier]++
			parts[r.signer]++
		}
		most := slices.Max(slices.Collect(maps.Values(parts)))
		for node, count := range parts {
			if count == most {
				odd = append(odd, node)
			}
		}
		refusals = slices.DeleteFunc(refusals, func(r refusal) bool {
			return slices.Contains(odd, r.verifier) || slices.Contains(odd, r.signer)
		})
	}
	slices.Sort(odd)
	return odd
}

// subjectsOf returns the sorted keys of one of the apiservers' maps of results.
func (e *evaluator) subjectsOf(results func(cluster.APIServerDuties) map[string]cluster.ProbeResult) []string {
	all := map[string]cluster.ProbeResult{}
	for _, server := range e.Serving.APIServers {
		maps.Copy(all, results(server))
	}
	return slices.Sorted(maps.Keys(all))
}

func (e *evaluator) checkReads() {
	undecodable := e.causeOf(topicSecrets, "")
	resources := e.subjectsOf(func(s cluster.APIServerDuties) map[string]cluster.ProbeResult { return s.Reads })
	for _, resource := range slices.Backward(resources) { // Secrets come first.
		failed, passed, failure := e.byDuty(func(s cluster.APIServerDuties) cluster.ProbeResult {
			return s.Reads[resource]
		})
		if len(failed) == 0 {
			continue
		}
		finding := about(failed, Finding{
			Check:    CheckEtcdOverrides,
			Severity: SeverityError,
			Message:  fmt.Sprintf("%s cannot read %s (%s)", apiServersOn(failed), resource, failure.Cause),
			Effect:   "Requests for " + resource + " fail" + e.whenServedBy(failed) + ".",
			Hint:     "Check the etcd that --etcd-servers-overrides names for them.",
		})
		if failure.Reason != cluster.ReasonUndecodable {
			e.raiseUnless(finding, e.brokenProcess())
			continue
		}
		finding.Check, finding.Blocks = CheckSecrets, []Change{RemovingNode, AddingNode}
		finding.Effect = "Lists and watches of " + resource + " fail" + e.whenServedBy(failed) +
			", so controllers miss changes and pods may not start."
		finding.Hint = "Put the key that they were written with back into --encryption-provider-config"
		if len(passed) > 0 {
			finding.Message += ", although " + list(passed) + " can"
			finding.Hint = "Give " + list(failed) + " the --encryption-provider-config of " + passed[0]
		}
		finding.Hint += ", and then: " + e.restartCommand(failed) + "." + e.lookCloser()
		undecodable = e.raiseUnless(finding, undecodable)
		if undecodable.Narrow && undecodable.Check != CheckSecrets && len(passed) > 0 {
			// The node whose key differs may be the only one that has it, so its removal is no repair.
			undecodable.Nodes, undecodable.Blocks = failed, finding.Blocks
		}
	}
}

// readsSeparateEtcd reports whether the apiservers were asked for what --etcd-servers-overrides keeps elsewhere.
func (e *evaluator) readsSeparateEtcd() bool {
	return e.Serving != nil && slices.ContainsFunc(e.Serving.APIServers, func(s cluster.APIServerDuties) bool {
		return s.Reads["events"].State != cluster.Unknown
	})
}

// checkKubeletAccess blames an apiserver for a kubelet that another reaches, or if it reaches none at all.
// What is left is the fault of single kubelets.
func (e *evaluator) checkKubeletAccess() {
	kubelets := e.subjectsOf(func(s cluster.APIServerDuties) map[string]cluster.ProbeResult { return s.Kubelets })
	var blamed, unreached []string
	var failure cluster.ProbeResult
	for _, kubelet := range kubelets {
		failed, passed, result := e.byDuty(func(s cluster.APIServerDuties) cluster.ProbeResult {
			return s.Kubelets[kubelet]
		})
		beyondItsHost := slices.ContainsFunc(passed, func(node string) bool { return node != kubelet })
		switch {
		case len(failed) == 0:
		case beyondItsHost || len(passed) > 0 && result.Reason == cluster.ReasonKubeletRejected:
			blamed, failure = append(blamed, failed...), result
		default:
			unreached, failure = append(unreached, kubelet), cmp.Or(failure, result)
		}
	}
	slices.Sort(blamed)
	blamed = slices.Compact(blamed)
	workers := slices.DeleteFunc(slices.Clone(unreached), func(name string) bool { return e.Node(name) != nil })
	// Kubelets that refuse connections are restarting, or about to be reported by their Leases.
	general := failure.State != cluster.Refused && len(workers) > 1
	rejectedByAll := failure.Reason == cluster.ReasonKubeletRejected && len(unreached) == len(kubelets)
	if len(kubelets) == 1 && e.isSettling() { // For 30 s a kubelet keeps a denial by an apiserver that was starting.
		rejectedByAll = false
	}
	if len(blamed) == 0 && (general || rejectedByAll) {
		for _, server := range e.Serving.APIServers {
			blamed = append(blamed, server.Node)
		}
	}
	switch {
	case len(blamed) > 0:
		e.reportKubeletAccess(blamed, failure)
	case len(unreached) > 0:
		e.raiseUnless(Finding{
			Check:    CheckKubeletAccess,
			Severity: SeverityWarning,
			Subject:  unreached[0],
			Message:  "the apiservers cannot call the kubelet on " + list(unreached) + " (" + failure.Cause + ")",
			Effect:   "kubectl logs, exec and port-forward fail for the pods there.",
			Hint:     "Check port 10250 there, and its kubelet's certificates: journalctl -u kubelet",
		}, e.brokenProcess())
	}
}

func (e *evaluator) reportKubeletAccess(nodes []string, failure cluster.ProbeResult) {
	finding := about(nodes, Finding{
		Check:    CheckKubeletAccess,
		Severity: SeverityError,
		Message:  fmt.Sprintf("%s cannot reach the kubelets (%s)", apiServersOn(nodes), failure.Cause),
		Effect:   "kubectl logs, exec and port-forward fail" + e.whenServedBy(nodes) + ".",
		Hint: "Check the route to port 10250 of the nodes, Konnectivity if you use it, " +
			"--kubelet-preferred-address-types and --kubelet-certificate-authority.",
	})
	cause := e.brokenProcess()
	if failure.Reason == cluster.ReasonKubeletRejected {
		finding.Message = fmt.Sprintf("the kubelets reject %s (%s)", apiServersOn(nodes), failure.Cause)
		finding.Hint = "Check the dates of its apiserver-kubelet-client.crt, and that its subject has the role " +
			"system:kubelet-api-admin. With a new certificate in place: " + e.restartCommand(nodes) + "." +
			e.lookCloser()
		cause = e.causeOf(topicKubeletAccess, nodes[0])
	}
	e.explains(e.raiseUnless(finding, cause), topicKubeletAccess, nodes...)
}

func (e *evaluator) checkAggregated() {
	var ofAPIServers *Finding
	byBackend := map[string]*Finding{}
	for _, api := range e.Serving.Aggregated {
		failed, passed, failure := e.byDuty(func(s cluster.APIServerDuties) cluster.ProbeResult {
			return s.Aggregated[api.Name]
		})
		backend := api.Namespace + "/" + api.Service
		switch {
		case len(failed) == 0:
		case len(passed) > 0:
			ofAPIServers = e.raiseUnless(about(failed, Finding{
				Check:    CheckAggregation,
				Severity: SeverityError,
				Message: fmt.Sprintf("%s cannot reach the aggregated API %s (%s), although %s can",
					apiServersOn(failed), api.Name, failure.Cause, list(passed)),
				Effect: "Requests for that API, and discovery, fail" + e.whenServedBy(failed) + ".",
				Hint: "Check kube-proxy and the network plugin on " + list(failed) +
					", and its front-proxy-client.crt." + e.lookCloser(),
			}), ofAPIServers, e.causes[failed[0]])
		default:
			byBackend[backend] = e.raiseUnless(Finding{
				Check:    CheckAggregatedAPI,
				Severity: SeverityError,
				Subject:  api.Name,
				Message: fmt.Sprintf("the aggregated API %s is not served by %s (%s)",
					api.Name, backend, cmp.Or(api.Unavailable, failure.Cause)),
				Effect: "Its requests fail, discovery is incomplete, and no namespace can finish being deleted.",
				Hint: "Bring its backend back: " + e.kubectl("-n "+ShellQuote(api.Namespace)+" get pods,services") +
					". If it was uninstalled: " + e.kubectl("delete apiservice "+ShellQuote(api.Name)),
			}, byBackend[backend])
		}
	}
}
