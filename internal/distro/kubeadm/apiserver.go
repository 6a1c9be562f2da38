package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"fmt"
	"regexp"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

const (
	manifestDir       = "/etc/kubernetes/manifests/"
	apiServerManifest = manifestDir + "kube-apiserver.yaml"
)

// The manifests are moved out of the kubelet's directory, because it would also run a renamed copy there.
// kube-vip is stopped too, so that its address moves to a node that still serves.
// The apiserver has a second to itself. It answers 503 from the start of its shutdown until it has told its open
// connections to move, and that takes longer while it competes for a processor.
const (
	stopScript = `stopped=/etc/kubernetes/kubectl-cp-stopped
mkdir -p "$stopped"
dir=` + manifestDir + `
for file in "$dir"*kube-vip* "$dir"kube-apiserver.yaml "$dir"kube-scheduler.yaml "$dir"kube-controller-manager.yaml; do
	[ -e "$file" ] || continue
	mv "$file" "$stopped/"
	if [ "$file" = "$dir"kube-apiserver.yaml ]; then sleep 1; fi
done`
	startScript = `stopped=/etc/kubernetes/kubectl-cp-stopped
[ -d "$stopped" ] || exit 0
find "$stopped" -mindepth 1 -maxdepth 1 -exec mv {} ` + manifestDir + ` \;
rmdir "$stopped"`
)

//go:embed processes.sh
var processesScript string

// APIServer is the apiserver processes of a host that are being stopped.
type APIServer struct {
	host host.Verified
	// keep is an argument that only the replacement process has.
	keep string
	// only, if set, lists their process IDs between spaces.
	only string
}

// StopControlPlane has the kubelet stop a host's components, except etcd.
func StopControlPlane(ctx context.Context, h host.Verified) (APIServer, error) {
	if _, err := h.Change(ctx, host.Command{Script: stopScript}); err != nil {
		return APIServer{}, err
	}
	old := APIServer{host: h}
	// A kubelet that runs sends the signal itself, and a second SIGTERM ends an apiserver at once.
	script := "if systemctl --quiet is-active kubelet; then exit 0; fi\n" + processesScript
	_, err := h.Change(ctx, host.Command{Script: script, Args: old.arguments("terminate")})
	return old, err
}

// StartControlPlane undoes [StopControlPlane].
func StartControlPlane(ctx context.Context, h host.Verified) error {
	_, err := h.Change(ctx, host.Command{Script: startScript})
	return err
}

// SetEtcdServers gives a host's apiserver another list of etcd members, which makes the kubelet restart it.
func SetEtcdServers(ctx context.Context, h host.Verified, urls []string) (APIServer, error) {
	old := APIServer{host: h, keep: "--etcd-servers=" + strings.Join(urls, ",")}
	manifest, err := h.ReadFile(ctx, apiServerManifest)
	if err != nil {
		return old, err
	}
	edited, err := withEtcdServers(string(manifest), old.keep)
	if err != nil || edited == string(manifest) {
		return old, err
	}
	return old, h.WriteFile(ctx, apiServerManifest, []byte(edited), 0o600)
}

var etcdServersFlag = regexp.MustCompile(`(?m)^([ \t]*-[ \t]+["']?)--etcd-servers=[^\s"']*`)

// withEtcdServers changes one argument, and no other byte.
func withEtcdServers(manifest, flag string) (string, error) {
	at := etcdServersFlag.FindAllStringSubmatchIndex(manifest, -1)
	if len(at) != 1 {
		return "", fmt.Errorf("%s must have --etcd-servers=URLS once, on a line of its own", apiServerManifest)
	}
	return manifest[:at[0][3]] + flag + manifest[at[0][1]:], nil
}

func (a APIServer) arguments(action string) []string { return []string{action, a.keep, a.only} }

// ShutdownState is how far the processes of an [APIServer] have shut down.
type ShutdownState struct {
	// Running is true while any is left.
	Running bool
	// Logged is true if all of them log the stages of their shutdown, and have begun it.
	Logged bool
	// Drained is true once all of them have finished their requests and flushed their audit backends.
	Drained bool
}

// State inspects the processes and their logs.
func (a APIServer) State(ctx context.Context) (ShutdownState, error) {
	out, err := a.host.Run(ctx, host.Command{Script: processesScript, Args: a.arguments("list")})
	if err != nil || len(out) == 0 {
		return ShutdownState{}, err
	}
	state := ShutdownState{Running: true, Logged: true, Drained: true}
	for line := range strings.Lines(string(out)) {
		_, stage, _ := strings.Cut(strings.TrimSpace(line), " ")
		state.Logged = state.Logged && stage != "unknown"
		state.Drained = state.Drained && stage == "drained"
	}
	return state, nil
}

// Kill ends the processes at once.
func (a APIServer) Kill(ctx context.Context) error {
	_, err := a.host.Change(ctx, host.Command{Script: processesScript, Args: a.arguments("kill")})
	return err
}
