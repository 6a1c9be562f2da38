package upgrade

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// addonTimeout is how long an add-on's pods may take to be replaced, besides addonTimePerNode.
	addonTimeout     = 10 * time.Minute
	addonTimePerNode = 30 * time.Second
)

type planner struct {
	*plan.State
	spec *Spec
}

// round is a turn for each of some hosts. A host can have one in several rounds.
type round struct {
	name, title string
	turns       []plan.Turn
	// then follows the turns.
	then []plan.Step
}

// The names of the rounds, which are in the record. None can be that of a host.
const (
	roundEtcd         = "(etcd)"
	roundControlPlane = "(control-plane)"
	roundKubelets     = "(kubelets)"
	roundWorkers      = "(workers)"
)

// rounds returns those that have not ended.
func (p planner) rounds() []round {
	etcd := round{name: roundEtcd, title: "etcd"}
	for _, t := range p.spec.Members {
		etcd.turns = append(etcd.turns, p.memberTurn(t))
	}
	controlPlane := round{name: roundControlPlane, title: "the control plane", then: p.addons()}
	kubelets := round{name: roundKubelets, title: "every kubelet of the control plane"}
	for _, node := range p.spec.Nodes {
		controlPlane.turns = append(controlPlane.turns, p.nodeTurn(node))
		if node.KubeletLater {
			kubelets.turns = append(kubelets.turns, p.kubeletTurn(node.Target))
		}
	}
	workers := round{name: roundWorkers, title: "every worker"}
	for _, t := range p.spec.Workers {
		workers.turns = append(workers.turns, p.withKubelet(plan.Turn{Target: t}))
	}
	return plan.Filter([]round{etcd, controlPlane, kubelets, workers}, func(r round) bool {
		return len(r.turns)+len(r.then) > 0 && !p.Done(plan.EndRound, r.name)
	})
}

// turns returns those of the round that is under way.
func (p planner) turns() []plan.Turn {
	rounds := p.rounds()
	if len(rounds) == 0 {
		return nil
	}
	return rounds[0].turns
}

func (p planner) Remaining() ([]plan.Step, error) {
	if why := p.BalancerUnknown(); why != "" {
		return plan.WaitForState(why), nil
	}
	if err := cmp.Or(p.CheckSameBalancer(), p.CheckSameHosts(), p.checkSameNodes()); err != nil {
		return nil, err
	}
	steps := p.preparation()
	for i, r := range p.rounds() {
		// The record holds the steps of the first round only. Those on the same hosts in a later one are yet to come.
		state := p.State
		if i > 0 {
			state = new(*state)
			state.Op = new(*state.Op)
			state.Op.Status = plan.Status{}
		}
		first := len(steps)
		if r.name == roundWorkers {
			steps = append(steps, state.RollWorkers(r.turns, p.spec.MaxUnavailable)...)
		} else {
			steps = append(steps, state.Roll(r.turns)...)
		}
		steps = append(append(steps, p.NotDone(r.then)...), r.end())
		for i := first; i < len(steps); i++ {
			steps[i].Round = r.name
		}
	}
	steps = append(steps, p.NotDone([]plan.Step{p.onAll(plan.EndUpgrade, "Delete what was fetched onto the hosts")})...)
	problem := cmp.Or(plan.Problem(p.Report.Blockers()), p.unreported())
	return plan.ThenVerify(steps, "Verify that the control plane is healthy", problem), nil
}

func (r round) end() plan.Step {
	var targets []plan.Target
	for _, turn := range r.turns {
		targets = append(targets, turn.Target)
	}
	return plan.Step{
		Action: plan.EndRound, Subject: r.name, Title: "Record that " + r.title + " is done", Params: targets,
	}
}

func (p planner) onAll(action plan.Action, title string) plan.Step {
	return plan.Step{Action: action, Title: title, Params: p.spec.params()}
}

// preparation changes nothing that runs. The backup comes last, so that it is as fresh as can be.
func (p planner) preparation() []plan.Step {
	var steps []plan.Step
	if p.spec.To != "" || len(p.spec.Members) > 0 {
		steps = append(steps, p.onAll(plan.FetchPrograms, "Fetch the new programs onto every host"))
	}
	if len(p.spec.Nodes)+len(p.spec.Addons) > 0 {
		steps = append(steps, p.onAll(plan.FetchImages, "Make the new manifests, and fetch the images onto every node"))
	}
	if p.spec.To != "" {
		steps = append(steps, p.onAll(plan.CheckUpgrade, "Run the new kubeadm's own checks on every node"))
	}
	if p.spec.Backup {
		steps = append(steps, plan.Step{Action: plan.SaveBackup, Title: "Save a verified backup"})
	}
	return p.NotDone(steps)
}

func (p planner) addons() []plan.Step {
	var steps []plan.Step
	limit := addonTimeout + time.Duration(len(p.spec.Nodes)+len(p.spec.Workers))*addonTimePerNode
	for _, name := range p.spec.Addons {
		step := plan.Step{
			Action:  plan.UpgradeAddon,
			Subject: "(" + name + ")",
			Title:   "Upgrade " + name + ", and verify that its pods have followed",
			Params:  plan.UpgradeParams{Version: p.spec.To, Lead: p.spec.Lead, Addons: []string{name}},
		}
		steps = append(steps, step.Within(limit))
	}
	return steps
}

// checkSameNodes refuses to go on once a control-plane node has been replaced, or one has joined that is behind.
func (p planner) checkSameNodes() error {
	for _, node := range p.Nodes {
		i := slices.IndexFunc(p.spec.Nodes, func(n Node) bool { return n.Target.Name == node.Name })
		switch {
		case i >= 0 && node.UID != "" && node.UID != p.spec.Nodes[i].Target.NodeUID:
			return p.Diverged("the Node %s is not the one that was confirmed", node.Name)
		case i < 0 && isOlder(tagOf(node.APIServer), p.spec.To):
			return p.Diverged("%s runs %s, and was not part of the plan", node.Name, tagOf(node.APIServer))
		}
	}
	return nil
}

// Gate lets nothing be fetched for, or done to, a cluster that is not healthy.
func (p planner) Gate(step plan.Step) error {
	switch {
	case p.BalancerUnknown() != "":
		return p.RefuseUnknown(p.BalancerUnknown())
	case step.Action == plan.Wait, step.Action == plan.EndRound, step.Action == plan.EndUpgrade:
		return nil
	case step.Target == nil:
		return plan.GateHealth(p.Report.Blockers())
	}
	turns := p.turns()
	err := p.GateTurns(step, turns)
	for _, turn := range turns {
		if turn.Target.Name == step.Target.Name && step.Action != plan.StartAPIServer {
			// What prepares for the work is not done for work that would be refused.
			for _, work := range p.NotDone(slices.Concat(turn.Work, turn.After)) {
				err = cmp.Or(err, p.gateSkew(work))
			}
		}
	}
	return err
}

// gateSkew holds each step to the rules of version skew as the cluster is now, whatever was so at confirmation.
func (p planner) gateSkew(step plan.Step) error {
	hint := "See the versions: " + p.Hints.CommandLine("upgrade")
	if step.Action == plan.UpgradeMember {
		target := cmp.Or(p.spec.Etcd, p.spec.StackedEtcd)
		for _, member := range p.Members.Members {
			if rule := CheckEtcd(memberVersion(&member), target); rule != nil {
				return plan.Refuse(hint, "%s: %s", member.DisplayName(), rule.Reason)
			}
		}
	}
	allowed := 1
	switch {
	case step.Action == plan.UpgradeKubeletAndPods, step.Action == plan.UpgradeKubelet && step.Target.Worker:
		allowed = 0
	case step.Action != plan.InstallManifests:
		return nil
	}
	for _, node := range p.Nodes {
		running := tagOf(node.APIServer)
		if node.Name != step.Target.Name && minorsBehind(running, p.spec.To) > allowed {
			return plan.Refuse(hint, "%s cannot go to %s while the apiserver on %s is at %s",
				step.Target.Name, p.spec.To, node.Name, running)
		}
	}
	return nil
}

func (p planner) Rollback() []plan.Step {
	return p.UntilBalancerKnown(p.UndoTurns(p.turns()))
}

// Incomplete says where every host stands, once any has changed.
func (p planner) Incomplete() string {
	rounds := p.rounds()
	var behind, facts []string
	changed := slices.ContainsFunc(p.Op.Status.Done, func(key string) bool {
		return strings.HasPrefix(key, string(plan.EndRound)+"/")
	})
	for i, r := range rounds {
		for _, turn := range r.turns {
			t := turn.Target
			parts := ""
			if i == 0 {
				parts = p.partsDone(t)
			}
			switch {
			case i == 0 && p.TurnEnded(t):
				changed = true
			case parts != "":
				changed = true
				facts = append(facts, t.Name+" has "+parts)
			case !slices.Contains(behind, t.Name):
				behind = append(behind, t.Name)
			}
		}
	}
	if left := p.TurnsLeftOut(p.turns()); left != "" {
		changed = true
		facts = append(facts, left)
	}
	if !changed {
		return ""
	}
	if len(behind) > 0 {
		facts = append(facts, "yet to go to "+p.spec.goal()+": "+prose.ShortList(behind))
	}
	return "the upgrade is unfinished; " + strings.Join(append(facts, p.running()), "; ")
}

func (p planner) partsDone(t plan.Target) string {
	var parts []string
	for _, part := range []struct {
		action plan.Action
		text   string
	}{
		{plan.UpgradeMember, "the new etcd"},
		{plan.InstallManifests, "the new control plane"},
		{plan.RunKubeadm, "the new kubelet configuration"},
		{plan.UpgradeKubelet, "the new kubelet"},
		{plan.UpgradeKubeletAndPods, "the new kubelet"},
	} {
		if p.Done(part.action, t.Name) {
			parts = append(parts, part.text)
		} else if p.Begun(t, part.action) {
			parts = append(parts, "perhaps "+part.text)
		}
	}
	return strings.Join(parts, ", ")
}

// running names the apiservers that serve.
func (p planner) running() string {
	var serving []string
	for _, node := range plan.Filter(p.Nodes, func(n cluster.Node) bool { return n.APIServer.Probe.OK() }) {
		serving = append(serving, node.Name)
	}
	if len(serving) == 0 {
		return "no apiserver is seen to be ready"
	}
	return "the API is served by " + strings.Join(serving, ", ")
}
