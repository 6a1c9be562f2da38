package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// What an intent remembers of its steps.

// Begin records that a step is about to be taken. The steps that it undoes are forgotten now, since
// it may take effect without our ever hearing of it, and a later run must then take them again.
func (i *Intent) Begin(step Step) {
	for _, action := range step.Action.undoes() {
		undone := Step{Action: action, Subject: step.Subject}
		i.Done, i.Begun = without(i.Done, undone), without(i.Begun, undone)
	}
	i.Done, i.Begun = without(i.Done, step), append(without(i.Begun, step), step.Key())
}

func without(keys []string, step Step) []string {
	unwanted := step.Key()
	return slices.DeleteFunc(keys, func(key string) bool { return key == unwanted })
}

// MarkDone records that a step succeeded, and reports whether that is news.
func (i *Intent) MarkDone(step Step) bool {
	news := !slices.Contains(i.Done, step.Key())
	i.Begin(step)
	i.Done, i.Begun = append(i.Done, step.Key()), without(i.Begun, step)
	return news
}

func (i *Intent) done(action Action, subject string) bool {
	return slices.Contains(i.Done, Step{Action: action, Subject: subject}.Key())
}

// begun reports whether any of the actions may have had an effect on the target.
func (i *Intent) begun(t Target, actions ...Action) bool {
	return slices.ContainsFunc(actions, func(action Action) bool {
		return i.done(action, t.Name) || slices.Contains(i.Begun, Step{Action: action, Subject: t.Name}.Key())
	})
}

// Withdrew reports whether the operation may have recorded a drain on the target.
func (i *Intent) Withdrew(t Target) bool { return i.begun(t, Withdraw) }

// WithoutOutcasts drops the lists of the members that this operation removed while they were cut off.
// Such a member never hears of its removal, and its old list would read as a split for as long as it runs.
func (i *Intent) WithoutOutcasts(s *cluster.Snapshot) *cluster.Snapshot {
	for at, e := range s.Etcd.Endpoints {
		if t := i.Target(e.Host); t != nil && len(e.Members) > 0 && !e.Quorum.OK() && i.begun(*t, RemoveMember) {
			s = new(*s)
			s.Etcd.Endpoints = slices.Clone(s.Etcd.Endpoints)
			s.Etcd.Endpoints[at].Members = nil
		}
	}
	return s
}
