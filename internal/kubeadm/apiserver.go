package kubeadm

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

const (
	manifestDir       = "/etc/kubernetes/manifests/"
	apiServerManifest = manifestDir + "kube-apiserver.yaml"
)

// The manifests wait outside the kubelet's folder, where it would run a backup too. kube-vip goes
// as well, so that its address moves to a node that still serves.
const (
	stopScript = `stopped=/etc/kubernetes/kubectl-cp-stopped
mkdir -p "$stopped"
for file in ` + manifestDir + `*kube-vip* ` + manifestDir + `kube-scheduler.yaml ` + manifestDir + `kube-controller-manager.yaml ` + apiServerManifest + `; do
	if [ -e "$file" ]; then mv "$file" "$stopped/"; fi
done`
	startScript = `stopped=/etc/kubernetes/kubectl-cp-stopped
[ -d "$stopped" ] || exit 0
find "$stopped" -mindepth 1 -maxdepth 1 -exec mv {} ` + manifestDir + ` \;
rmdir "$stopped"`

	// signalScript signals each apiserver whose command line lacks $2, or that is among $3, and prints their
	// process IDs. One in a network of its own is some tenant's pod.
	signalScript = `for comm in $(grep -lsx kube-apiserver /proc/[0-9]*/comm); do
	process=${comm%/comm}
	[ "$process/ns/net" -ef /proc/self/ns/net ] || continue
	case ${3:-" ${process#/proc/} "} in *" ${process#/proc/} "*) ;; *) continue ;; esac
	if [ -n "$2" ] && tr '\0' '\n' <"$process/cmdline" | grep -qxF -e "$2"; then continue; fi
	if [ "$1" = TERM ] && systemctl --quiet is-active kubelet; then continue; fi
	if kill -"$1" "${process#/proc/}" 2>/dev/null; then echo "${process#/proc/}"; fi
done`
)

// APIServer is the apiserver processes of a host that are due to end.
type APIServer struct {
	host ssh.Known
	// keep is an argument that only their successor has.
	keep string
	// only, if set, lists their process IDs between spaces.
	only string
}

// StopControlPlane has the kubelet stop a host's components, but for etcd.
func StopControlPlane(ctx context.Context, h ssh.Known) (APIServer, error) {
	if _, err := h.Change(ctx, ssh.Command{Script: stopScript}); err != nil {
		return APIServer{}, err
	}
	old := APIServer{host: h}
	// The script signals only where no kubelet does: a second SIGTERM ends an apiserver at once.
	_, err := old.signal(ctx, "TERM")
	return old, err
}

// StartControlPlane undoes [StopControlPlane].
func StartControlPlane(ctx context.Context, h ssh.Known) error {
	_, err := h.Change(ctx, ssh.Command{Script: startScript})
	return err
}

// Repoint gives a host's apiserver another list of etcd members, which has the kubelet restart it.
func Repoint(ctx context.Context, h ssh.Known, urls []string) (APIServer, error) {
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

func (a APIServer) signal(ctx context.Context, signal string) (found bool, err error) {
	out, err := a.host.Change(ctx, ssh.Command{Script: signalScript, Args: []string{signal, a.keep, a.only}})
	return len(out) > 0, err
}

// Runs reports whether any of the processes is left.
func (a APIServer) Runs(ctx context.Context) (bool, error) { return a.signal(ctx, "0") }

// Kill ends the processes. One that has stopped listening would hold its watches for half a minute more.
func (a APIServer) Kill(ctx context.Context) error {
	_, err := a.signal(ctx, "KILL")
	return err
}
