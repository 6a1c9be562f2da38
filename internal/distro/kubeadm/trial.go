package kubeadm

import (
	"cmp"
	"context"
	_ "embed" // For the script.
	"encoding/base64"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

//go:embed trial.sh
var trialScript string

// Process says how to find a component's process on a host.
type Process struct {
	// Program is the name of a static pod's program, or of a systemd service with its suffix.
	Program string
	// Argument, if set, tells it from other processes of that program.
	Argument string
}

// ProcessOf returns the process of a static pod. A host may run a second etcd, such as one for Events.
func ProcessOf(component string, pod *corev1.Pod) Process {
	p := Process{Program: component}
	if component != kube.Etcd || pod == nil {
		return p
	}
	for _, word := range slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args) {
		if strings.HasPrefix(word, "--data-dir=") {
			p.Argument = word
		}
	}
	return p
}

// IDs returns the process IDs, between spaces.
func (p Process) IDs(ctx context.Context, h *host.Host) (string, error) {
	script := componentsScript + `pids_of "$@" | xargs`
	out, err := h.Run(ctx, host.Command{Script: script, Args: []string{p.Program, p.Argument}})
	return strings.TrimSpace(string(out)), err
}

// Restart tells the process to end, and returns its [Process.IDs]. The kubelet or systemd starts it again, so this
// leaves nothing to undo.
func (p Process) Restart(ctx context.Context, h host.Verified) (string, error) {
	script := componentsScript + `require_kubelet "$1"; pids_of "$@" | xargs; restart "$@"`
	out, err := h.Change(ctx, host.Command{Script: script, Args: []string{p.Program, p.Argument}})
	return strings.TrimSpace(string(out)), err
}

// Check is the request by which a host tells that a component is ready.
type Check struct {
	URL string
	// CertFile and KeyFile are empty for an anonymous request.
	CertFile, KeyFile string
}

// CheckOf returns the request of the pod's own probe, since the kubelet restarts a component that fails that.
func CheckOf(component string, pod *corev1.Pod) Check {
	container := pod.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe, container.StartupProbe} {
		if probe == nil || probe.HTTPGet == nil {
			continue
		}
		get := probe.HTTPGet
		port := get.Port.String()
		for _, named := range container.Ports {
			if named.Name == port {
				port = strconv.Itoa(int(named.ContainerPort))
			}
		}
		// Unlike etcd's probes, these paths need a quorum, and unlike a liveness probe they need every start-up hook.
		path := cmp.Or(map[string]string{kube.Etcd: "/health", kube.APIServer: "/readyz"}[component], get.Path)
		scheme := strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
		return Check{URL: scheme + "://" + net.JoinHostPort(cmp.Or(get.Host, "127.0.0.1"), port) + path}
	}
	return unprobedCheck(component, pod)
}

func unprobedCheck(component string, pod *corev1.Pod) Check {
	local := func(port, path string) string {
		return "https://127.0.0.1:" + cmp.Or(kube.Flag(pod, "secure-port"), port) + path
	}
	switch component {
	case kube.Etcd:
		url, _, _ := strings.Cut(kube.Flag(pod, "advertise-client-urls"), ",")
		return Check{URL: url + "/health", CertFile: kube.Flag(pod, "cert-file"), KeyFile: kube.Flag(pod, "key-file")}
	case kube.APIServer:
		return Check{URL: local("6443", "/readyz"), CertFile: "/var/lib/kubelet/pki/kubelet-client-current.pem"}
	case kube.ControllerManager:
		return Check{URL: local("10257", "/healthz")}
	}
	return Check{URL: local("10259", "/healthz")}
}

// Trial is a change of one component's files that its host takes back by itself, unless the component becomes ready.
type Trial struct {
	Host      host.Verified
	Component string

	// script replaces the host's script in tests.
	script string
}

// TrialFile is a file that a [Trial] writes.
type TrialFile struct {
	Path    string
	Content []byte
}

// TrialSettings say what a [Trial] changes, and how it is judged.
type TrialSettings struct {
	// ID is the same for every attempt at one change.
	ID string
	// Files ends with the manifest, or with a service's environment file.
	Files   []TrialFile
	Process Process
	Check   Check
	// Variables are those that a service must not call unknown.
	Variables []string
	// Dependent names a static pod that is stopped while the component's manifest is replaced, if one must be.
	Dependent string
	// Limit is how long the new process may take to become ready.
	Limit time.Duration
}

// Verdict is how a [Trial] stands. It is empty if the host has none.
type Verdict string

// The verdicts.
const (
	TrialOpen     Verdict = "open"
	TrialKept     Verdict = "kept"
	TrialReverted Verdict = "reverted"
)

// TrialState is what a host knows of a [Trial].
type TrialState struct {
	ID      string
	Verdict Verdict
	// Reason says why it was reverted, in the component's own words if there are any.
	Reason string
}

func (t Trial) command(args ...string) host.Command {
	script := cmp.Or(t.script, componentsScript+trialScript)
	return host.Command{Script: script, Args: append([]string{t.Component}, args...)}
}

// Begin has the host replace the files, and restart the component. The result is for an apiserver's trial.
func (t Trial) Begin(ctx context.Context, s TrialSettings) (APIServer, error) {
	command, input := t.beginCommand(s)
	command.Stdin = strings.NewReader(input)
	out, err := t.Host.Change(ctx, command)
	return APIServer{host: t.Host, only: " " + strings.TrimSpace(string(out)) + " "}, err
}

func (t Trial) beginCommand(s TrialSettings) (_ host.Command, input string) {
	loginURL := ""
	if t.Component == kube.APIServer {
		loginURL = strings.TrimSuffix(s.Check.URL, "/readyz") + "/api"
	}
	variables := strings.Join(append([]string{"no variable"}, s.Variables...), "=\n") + "="
	command := t.command("begin",
		"id="+s.ID, "program="+s.Process.Program, "argument="+s.Process.Argument,
		"url="+s.Check.URL, "cert="+s.Check.CertFile, "key="+s.Check.KeyFile, "login-url="+loginURL,
		"dependent="+s.Dependent, "variables="+variables, "limit="+strconv.Itoa(int(s.Limit.Seconds())), "--")
	lines := []string{base64.StdEncoding.EncodeToString([]byte(command.Script))}
	for _, file := range s.Files {
		command.Args = append(command.Args, file.Path)
		lines = append(lines, base64.StdEncoding.EncodeToString(file.Content))
	}
	return command, strings.Join(lines, "\n") + "\nend\n"
}

// State changes nothing.
func (t Trial) State(ctx context.Context) (TrialState, error) {
	out, err := t.Host.Run(ctx, t.command("state"))
	id, rest, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	verdict, reason, _ := strings.Cut(rest, "\n")
	return TrialState{ID: id, Verdict: Verdict(verdict), Reason: withoutEtcdFields(reason)}, err
}

// Resume makes sure that an open trial comes to a verdict.
func (t Trial) Resume(ctx context.Context) error { return t.change(ctx, "resume") }

// Undo puts the old files of a kept trial back.
func (t Trial) Undo(ctx context.Context) (APIServer, error) {
	out, err := t.Host.Change(ctx, t.command("undo"))
	return APIServer{host: t.Host, only: " " + strings.TrimSpace(string(out)) + " "}, err
}

// Recovered reports whether the component of a reverted trial is ready again.
func (t Trial) Recovered(ctx context.Context) (bool, error) {
	out, err := t.Host.Run(ctx, t.command("recovered"))
	return len(out) > 0, err
}

// End deletes what the host keeps of a trial that has its verdict.
func (t Trial) End(ctx context.Context) error { return t.change(ctx, "end") }

func (t Trial) change(ctx context.Context, function string) error {
	_, err := t.Host.Change(ctx, t.command(function))
	return err
}
