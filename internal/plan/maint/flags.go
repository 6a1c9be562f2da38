package maint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (p planner) reconfigure(h Host) plan.Turn {
	t := h.Target
	turn := plan.Turn{Target: t}
	var components []string
	for _, edit := range h.Edits {
		components = append(components, edit.Component)
		if edit.Component == Etcd {
			turn.Work = append(turn.Work, p.editStep(t, edit))
		} else {
			turn.After = append(turn.After, p.editStep(t, edit))
		}
	}
	turn.Problem = p.componentProblem(t, components)
	keep := plan.Do(plan.KeepFlags, t, "Delete the copies of the old files on %s")
	turn.Finish = []plan.Step{keep.With(components)}
	turn.Undo = p.undoEdits(turn)
	return turn
}

func (p planner) editStep(t plan.Target, edit Edit) plan.Step {
	action := plan.ReconfigureController
	switch edit.Component {
	case Etcd:
		action = plan.ReconfigureEtcd
	case APIServer:
		action = plan.ReconfigureAPIServer
	}
	params := plan.FlagsParams{Change: cluster.ComponentChange{Component: edit.Component}, Files: map[string]string{}}
	for _, change := range p.spec.Flags.Changes {
		if change.Component == edit.Component {
			params.Change = change
		}
	}
	for _, file := range edit.Files {
		params.Files[file] = p.spec.Flags.Digests[file]
	}
	return plan.Step{
		Action:  action,
		Subject: edit.Component + "/" + t.Name,
		Title:   fmt.Sprintf("Restart %s on %s with %s", edit.Component, t.Name, edit.Difference),
		Target:  &t,
		Params:  params,
	}
}

// undoEdits gives a host that has failed all of its old files back, unless the restart that this takes would not be
// safe. A host that is well keeps the change, as does one that an interrupted run is to finish.
func (p planner) undoEdits(turn plan.Turn) []plan.Step {
	status := &p.Op.Status
	edits := slices.Concat(turn.Work, turn.After)
	hasFailed := slices.ContainsFunc(edits, func(edit plan.Step) bool {
		return status.IsInDoubt(edit.Action, edit.Subject) || status.HasBegun(edit.Subject, plan.RevertFlags)
	})
	hasFailed = hasFailed || p.TurnProblem(turn) != ""
	var steps []plan.Step
	keeps := false
	for _, edit := range slices.Backward(edits) {
		isReverting := status.IsInDoubt(plan.RevertFlags, edit.Subject)
		interrupts := edit.Has(plan.RestartsAPIServer) || edit.Has(plan.RestartsMember) && !p.Etcd.External
		cutsRequests := !isReverting && interrupts && p.HasClients(turn.Target)
		switch {
		case status.Interrupted, !status.HasBegun(edit.Subject, edit.Action) && !isReverting:
		case hasFailed && !cutsRequests && p.CheckEffects(edit) == nil:
			component := edit.Params.(plan.FlagsParams).Change.Component
			edit.Action = plan.RevertFlags
			edit.Title = "Put " + component + " on " + turn.Target.Name + " back as it was"
			steps = append(steps, edit)
		default:
			keeps = true
		}
	}
	if keeps {
		steps = append(steps, p.NotDone(turn.Finish)...)
	}
	return steps
}

// Difference says how a flag changes from its present values.
func Difference(flag cluster.Flag, present []string) string {
	was := "not set"
	if len(present) > 0 {
		was = strings.Join(present, " and ")
	}
	if len(flag.Values) == 0 {
		return fmt.Sprintf("no --%s (was %s)", flag.Name, was)
	}
	return fmt.Sprintf("--%s=%s (was %s)", flag.Name, strings.Join(flag.Values, " --"+flag.Name+"="), was)
}

// Repeatable reports whether a component takes each occurrence of the flag as a value of its own.
func Repeatable(flag string) bool {
	return slices.Contains([]string{
		"oidc-required-claim", "service-account-issuer", "service-account-key-file", "tls-sni-cert-key",
	}, flag)
}

// danger is why a flag cannot be changed one node at a time.
type danger struct {
	reason, hint string
	// perHost is true if no value is right for every host.
	perHost bool
}

func dangerOf(component string, flag cluster.Flag) danger {
	const (
		replace = "Replace the member: kubectl cp-scale --remove NODE."
		atOnce  = "Change it by hand, with every node's component stopped."
	)
	name := flag.Name
	is := func(names ...string) bool { return slices.Contains(names, name) }
	isEtcd, isAPIServer := component == Etcd, component == APIServer
	turnsOff := len(flag.Values) > 0 && slices.Contains([]string{"false", "0", "f"}, strings.ToLower(flag.Values[0]))
	switch {
	case isEtcd && is("name", "listen-peer-urls", "listen-client-urls", "advertise-client-urls", "config-file",
		"initial-advertise-peer-urls", "initial-cluster", "initial-cluster-state", "initial-cluster-token"),
		isEtcd && strings.HasPrefix(name, "discovery"):
		return danger{"it is part of each member's identity", replace, true}
	case isEtcd && is("data-dir", "wal-dir"):
		return danger{"the member would start without its data", replace, true}
	case isEtcd && is("force-new-cluster") && len(flag.Values) > 0 && !turnsOff:
		return danger{"each member would found a cluster of its own", "Use kubectl cp-etcd recover.", true}
	case isAPIServer && is("advertise-address"):
		return danger{"each node has its own, and its certificate names that", "Replace the node.", true}
	case is("service-cluster-ip-range") && !isEtcd:
		return danger{reason: "the nodes would hand out addresses from different ranges, and the kubernetes " +
			"Service would lie outside of one", hint: "Add a ServiceCIDR object to extend the range."}
	case isAPIServer && is("etcd-servers"):
		return danger{reason: "the apiservers could end up with different data",
			hint: "Change etcd's members with kubectl cp-scale --etcd."}
	case isAPIServer && is("etcd-prefix", "etcd-servers-overrides"):
		return danger{reason: "the apiservers would serve different data, and none would move it", hint: atOnce}
	case isAPIServer && is("service-account-signing-key-file"):
		return danger{reason: "the other apiservers could reject the tokens that one signs", hint: atOnce}
	case is("secure-port") && !isEtcd:
		return danger{reason: "the kubelet's probes and every client would still use the old port", hint: atOnce}
	case component == ControllerManager && (is("cluster-cidr") || strings.HasPrefix(name, "node-cidr-mask-size")):
		return danger{reason: "the controller manager would exit once it leads, if the Nodes' ranges do not fit",
			hint: atOnce}
	case is("leader-elect") && turnsOff, strings.HasPrefix(name, "leader-elect-resource-"):
		return danger{reason: "two nodes would lead at once", hint: atOnce}
	}
	return danger{}
}

// CheckFlag refuses a change that is not safe one node at a time. present holds the flag's values on each host that
// runs the component. Giving a few hosts the value that most have is a repair, and is allowed.
func CheckFlag(component string, flag cluster.Flag, present [][]string) error {
	having := len(plan.Filter(present, func(values []string) bool { return slices.Equal(values, flag.Values) }))
	isRepair := having > 0 && 2*having >= len(present)
	d := dangerOf(component, flag)
	if component == APIServer && flag.Name == "service-account-issuer" && !issuersAgree(flag.Values, present) {
		d.reason = "the apiservers would reject each other's tokens, and those that pods hold"
		d.hint = "Give it twice, the old issuer first. Then swap the two, and drop the old one a day later."
	}
	if d.reason == "" || isRepair && !d.perHost {
		return nil
	}
	return plan.Refuse(d.hint, "--%s of %s cannot be changed one node at a time: %s", flag.Name, component, d.reason)
}

// issuersAgree reports whether the old and the new apiservers accept the issuer with which the others sign.
func issuersAgree(wanted []string, present [][]string) bool {
	return !slices.ContainsFunc(present, func(old []string) bool {
		if len(wanted) == 0 || len(old) == 0 {
			return len(wanted) == 0
		}
		return !slices.Contains(old, wanted[0]) || !slices.Contains(wanted, old[0])
	})
}
