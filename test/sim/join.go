package sim

import "errors"

var errJoinFailed = errors.New("kubeadm join failed")

// join is a run of kubeadm join, which goes on when whoever started it is gone.
type join struct {
	// operation started it, and is empty when Cluster API did.
	operation string
	// stage is zero unless it is running.
	stage, tries int
	outcome      string
}

const (
	// The last of the joinStages changes nothing, so that a join can fail with the node in working order.
	joinStages = 6
	// joinTries is how often kubeadm puts a change to etcd.
	joinTries = 12
)

func (w *world) continueJoin(h *host) {
	j := &h.join
	if j.stage == 0 {
		return
	}
	w.changes++
	ours := j.operation != ""
	if ours && (h.failure == off || w.joinFailsAt == j.stage || j.tries > joinTries) {
		w.logf("the join of %s fails at stage %d", h.name, j.stage)
		j.stage, j.outcome, w.joinFailsAt = 0, "failed", 0
		return
	}
	j.tries++
	if h.failure == off || !w.joinStage(h) {
		return
	}
	j.stage, j.tries = j.stage+1, 0
	if j.stage > joinStages {
		j.stage, j.outcome = 0, "joined"
	}
}

func (w *world) joinStage(h *host) (passed bool) {
	stage := h.join.stage
	switch {
	case stage == 1:
		h.keys, h.joined, h.created, h.servers = true, true, w.now, w.kubeadmServers
	case stage == 2:
		if !w.apiUp() {
			return false
		}
		w.register(h)
	case w.external, stage == joinStages:
	case stage == 3:
		m, err := w.etcd.AddLearner(h.peerURL(), w.now)
		if err == nil && h.join.operation != "" {
			w.consents[h.join.operation].members[m.ID] = true
		}
		return err == nil
	case stage == 4 && w.memberOn(h) != nil:
		h.runsAs = w.memberOn(h).ID
	default:
		return w.etcd.Member(h.runsAs) != nil && w.etcd.Member(h.runsAs).Up && w.etcd.Promote(h.runsAs) == nil
	}
	return true
}
