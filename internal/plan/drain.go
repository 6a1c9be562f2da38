package plan

// DrainNode empties any node. It is gated on its workloads alone, since a managed cluster hides its
// control plane, and keeps no record: each handover keeps its own.
const DrainNode Kind = "DrainNode"

// Handover is a pod that hands its data over before it goes.
type Handover struct {
	// UID is the pod's, and Title says how.
	UID, Title string
	Commands   []Command
}

// DrainIntent lists the steps of a drain. If evicts is false, it only sees the handovers to their end.
func DrainIntent(node Target, handovers []Handover, evicts bool) *Intent {
	intent := &Intent{Kind: DrainNode, Summary: "drain " + node.Name, Staying: []Target{node}}
	if evicts && !node.Cordoned {
		intent.Errands = []Step{do(Cordon, node, "Cordon %s")}
	}
	for _, h := range handovers {
		step := Step{Action: HandOver, Subject: h.UID, Title: h.Title, Commands: h.Commands, On: &node}
		intent.Errands = append(intent.Errands, step)
	}
	if evicts {
		intent.Errands = append(intent.Errands, do(Drain, node, "Evict the other pods of %s"))
	}
	return intent
}

type nodeDrain struct{ base }

func (d nodeDrain) Remaining() ([]Step, error) { return d.errands(), nil }
func (nodeDrain) Gate(Step) error              { return nil }

// Unwind leaves the node cordoned, as kubectl drain does: otherwise its pods would come back.
func (nodeDrain) Unwind() []Step { return nil }

func (d nodeDrain) InFlight() string {
	text := d.Staying[0].Name + " stays cordoned"
	for _, step := range d.errands() {
		if step.Action == HandOver && d.Interrupted && d.begun(Target{Name: step.Subject}, HandOver) {
			return text + ", and a handover is half done. The same command finishes it, as a guard would, and --abort undoes it"
		}
	}
	return text
}
