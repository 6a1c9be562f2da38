package action

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// soleStartLimit replaces startLimit where the API is down until the component is ready.
	soleStartLimit = 90 * time.Second
	// verdictLimit allows for the old process's grace period, and then for the new one's start.
	verdictLimit = 12 * time.Minute
)

// Maintenance is what a command line gives for work on hosts. Steps take it from here, since whoever can edit a
// record must not thereby choose what a host runs.
type Maintenance struct {
	// Command is run before each reboot.
	Command string
	// Changes have no mounts, which follow from the flags and the files.
	Changes []cluster.ComponentChange
	// Files holds each file's content by its path on the hosts.
	Files map[string][]byte
}

// authorize fails unless the recorded change is one that the command line asks for.
func (m Maintenance) authorize(change cluster.ComponentChange, digests map[string]string) error {
	var flags []cluster.Flag
	for _, given := range m.Changes {
		if given.Component == change.Component {
			flags = given.Flags
		}
	}
	paths := slices.Collect(maps.Keys(m.Files))
	for _, flag := range flags {
		for _, value := range flag.Values {
			paths = append(paths, value, path.Dir(value))
		}
	}
	isForeign := func(mount cluster.Mount) bool { return !slices.Contains(paths, mount.Path) }
	if !reflect.DeepEqual(flags, change.Flags) || slices.ContainsFunc(change.Mounts, isForeign) {
		return retry.Permanentf("the record holds another change of %s than the command line", change.Component)
	}
	for file, digest := range digests {
		content, given := m.Files[file]
		if !given || inspect.Digest(content) != digest {
			return retry.Permanentf("the local copy of %s is not the one that was confirmed", file)
		}
	}
	return nil
}

func (t task) trial(component string) kubeadm.Trial {
	return kubeadm.Trial{Host: t.host(), Component: component}
}

// reconfigure puts a component's new files on trial, and follows that to its verdict. The host reaches the verdict by
// itself, so a later attempt may find a trial in any state.
func (t task) reconfigure(ctx context.Context) error {
	p := params[plan.FlagsParams](t)
	err := t.Maintenance.authorize(p.Change, p.Files)
	if err != nil {
		return err
	}
	trial := t.trial(p.Change.Component)
	encoded, _ := json.Marshal(p.Change) // It is plain data.
	id := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(encoded, p.Files)))
	state, err := t.awaitVerdict(ctx, trial)
	if err != nil {
		return err
	}
	if state.ID != id || state.Verdict != kubeadm.TrialReverted {
		state, err = t.beginTrial(ctx, trial, id, state.ID == id)
		if err != nil {
			return err
		}
	}
	t.Reconnect()
	if state.Verdict == kubeadm.TrialReverted {
		t.finishRevert(ctx, trial)
		return retry.Permanentf("%s; its old files are back", state.Reason)
	}
	err = t.awaitAPI(ctx)
	voters, _ := t.snapshot.Membership().Voters()
	if err == nil || len(t.snapshot.Nodes) > 1 && voters >= 3 { // One host cannot be why that API is down.
		return err
	}
	// No rollback can be recorded without the API.
	revertErr := t.revertFlags(ctx)
	if revertErr != nil {
		return retry.Permanentf("%w; and its old files could not be put back: %w", err, revertErr)
	}
	return retry.Permanentf("%w; its old files are back", err)
}

// beginTrial returns the verdict, which is empty if the host needs no change. tried is true if it has had this one.
func (t task) beginTrial(ctx context.Context, trial kubeadm.Trial, id string, tried bool) (kubeadm.TrialState, error) {
	p := params[plan.FlagsParams](t)
	settings, changed, err := t.inspector().TrialSettings(ctx, *t.target, p.Change)
	if err != nil || !changed && (tried || len(p.Files) == 0) {
		return kubeadm.TrialState{}, err
	}
	var files []kubeadm.TrialFile
	for _, file := range slices.Sorted(maps.Keys(p.Files)) {
		files = append(files, kubeadm.TrialFile{Path: file, Content: t.Maintenance.Files[file]})
	}
	settings.ID, settings.Files, settings.Limit = id, append(files, settings.Files...), startLimit
	if len(t.snapshot.Nodes) == 1 {
		settings.Limit = soleStartLimit
	}
	voters, _ := t.snapshot.Membership().Voters()
	if p.Change.Component == kube.Etcd && voters > 0 && voters < 3 { // The API is down with this member anyway.
		settings.Dependent = kube.APIServer
	}
	err = t.restartThrough(ctx, trial, func() (kubeadm.APIServer, error) { return trial.Begin(ctx, settings) })
	if err != nil {
		return kubeadm.TrialState{}, err
	}
	return t.awaitVerdict(ctx, trial)
}

// restartThrough calls restart, and first moves an apiserver's clients away. What becomes of the new process is for
// the host to say, so only a failure to restart is an error.
func (t task) restartThrough(
	ctx context.Context, trial kubeadm.Trial, restart func() (kubeadm.APIServer, error),
) error {
	if trial.Component != kube.APIServer {
		_, err := restart()
		return permanentIfItRan(err)
	}
	restarted := false
	err := t.restartAPIServer(ctx, func() (kubeadm.APIServer, error) {
		old, err := restart()
		restarted = err == nil
		return old, permanentIfItRan(err)
	})
	if restarted {
		return nil
	}
	return err
}

// awaitVerdict is not cut short by Ctrl-C, since nothing can be put back in service before it is known.
func (t task) awaitVerdict(ctx context.Context, trial kubeadm.Trial) (kubeadm.TrialState, error) {
	state, err := trial.State(ctx)
	if err != nil || state.Verdict != kubeadm.TrialOpen {
		return state, err
	}
	err = trial.Resume(ctx)
	if err != nil {
		return state, err
	}
	what := "the host has seen " + trial.Component + " ready, or has put the old files back"
	err = until(ctx, verdictLimit, what, func(ctx context.Context) (bool, error) {
		var err error
		state, err = trial.State(ctx)
		return state.Verdict != kubeadm.TrialOpen, err
	})
	return state, err
}

// finishRevert waits for the component with its old files. If it does not come, the cluster's health shows that.
func (t task) finishRevert(ctx context.Context, trial kubeadm.Trial) {
	progress.Report(ctx, "the old files are back")
	_ = until(ctx, soleStartLimit, trial.Component+" is ready with its old files", trial.Recovered)
	_ = trial.End(ctx) // A trial that is left only makes the next attempt report its verdict again.
	t.Reconnect()
	_ = t.awaitAPI(ctx)
}

func (t task) revertFlags(ctx context.Context) error {
	trial := t.trial(params[plan.FlagsParams](t).Change.Component)
	state, err := t.awaitVerdict(ctx, trial)
	if err != nil || state.Verdict == "" {
		return err
	}
	if state.Verdict == kubeadm.TrialKept {
		err = t.restartThrough(ctx, trial, func() (kubeadm.APIServer, error) { return trial.Undo(ctx) })
		if err != nil {
			return err
		}
	}
	t.finishRevert(ctx, trial)
	return nil
}

func (t task) keepFlags(ctx context.Context) error {
	for _, component := range params[[]string](t) {
		err := t.trial(component).End(ctx)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t task) recordFlags(ctx context.Context) error {
	changes := params[[]cluster.ComponentChange](t)
	for _, change := range changes {
		err := t.Maintenance.authorize(change, nil)
		if err != nil {
			return err
		}
	}
	config, err := t.kubeadmConfig(ctx)
	if err != nil {
		return err
	}
	text, err := config.WithChanges(changes)
	if err != nil {
		return retry.Permanent(err)
	}
	return config.Store(ctx, t.API.Conn(), text)
}

// writeMachineConfig is the rollout of a KubeadmControlPlane that changes its flags too.
func (t task) writeMachineConfig(ctx context.Context, p plan.RolloutParams) error {
	files := map[string][]byte{}
	for _, change := range p.Config.Changes {
		err := t.Maintenance.authorize(change, p.Config.Digests)
		if err != nil {
			return err
		}
	}
	for file := range p.Config.Digests {
		files[file] = t.Maintenance.Files[file]
	}
	config, err := t.Cluster.ReadConfig(ctx)
	if err != nil {
		return err
	}
	style := kubeadm.ArgsStyle(config.ArgsAsList)
	text, err := kubeadm.EditClusterConfiguration(config.ClusterConfiguration, style, p.Config.Changes)
	if err != nil {
		return retry.Permanent(err)
	}
	return config.Write(ctx, text, files, p.Field, p.After)
}
