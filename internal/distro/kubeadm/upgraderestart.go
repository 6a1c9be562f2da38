package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

var (
	//go:embed memberstart.sh
	memberStartScript string
	//go:embed endpods.sh
	endPodsScript string
)

// ErrMemberCrashLoop means that a stacked member will not start, however long the wait.
var ErrMemberCrashLoop = errors.New("etcd exits whenever it starts")

func processesOf(ctx context.Context, h *host.Host, component string) (string, error) {
	out, err := h.Run(ctx, host.Command{Script: componentsScript + `pids_of "$1"`, Args: []string{component}})
	return strings.Join(strings.Fields(string(out)), " "), err
}

// RunningAPIServer returns the apiserver's present processes, so that their end can be followed.
func RunningAPIServer(ctx context.Context, h host.Verified) (APIServer, error) {
	ids, err := processesOf(ctx, h.Host, "kube-apiserver")
	return APIServer{host: h, only: " " + ids + " "}, err
}

// NoAPIServer is for a change that turns out to stop none.
func NoAPIServer(h host.Verified) APIServer { return APIServer{host: h, only: " "} }

// EndStaticPods ends the components that still run, in good order, for a new kubelet to start them again.
func EndStaticPods(ctx context.Context, h host.Verified, withEtcd bool) error {
	member := ""
	if withEtcd {
		member = "etcd"
	}
	const script = `end_static_pods "$1"`
	_, err := h.Change(ctx, host.Command{Script: componentsScript + endPodsScript + script, Args: []string{member}})
	return err
}

// MemberStartup follows the kubelet as it replaces a stacked member's process.
type MemberStartup struct {
	host  *host.Host
	old   string
	exits joinProgress
}

// WatchMember is called before the member's manifest changes.
func WatchMember(ctx context.Context, h *host.Host) (*MemberStartup, error) {
	old, err := processesOf(ctx, h, "etcd")
	return &MemberStartup{host: h, old: old}, err
}

// AcceptRunning is for a manifest that was in place already, whose process may be the one that runs.
func (s *MemberStartup) AcceptRunning() { s.old = "" }

// Started reports whether the new process runs. If it does not, the error says why, and may be [ErrMemberCrashLoop].
func (s *MemberStartup) Started(ctx context.Context) (bool, error) {
	out, err := s.host.Run(ctx, host.Command{Script: componentsScript + memberStartScript, Args: []string{s.old}})
	report := strings.TrimSpace(string(out))
	if err != nil || report == "" || report == "running" {
		return report == "running", err
	}
	_, message, shortRuns := s.exits.recordExit(report)
	switch {
	case shortRuns >= crashLoopExits:
		return false, fmt.Errorf("%w: %s", ErrMemberCrashLoop, message)
	case shortRuns > 0:
		return false, errors.New("it exited: " + message)
	}
	return false, nil
}

// The first attempt keeps the files, since a later one would find kubeadm's.
const (
	keepKubeletScript = `[ ! -d "$1" ] || exit 0
rm -rf "$1.new"
mkdir -p "$1.new"
for file in ` + kubeletConfigFile + " " + kubeletFlagsFile + `; do
	if [ -f "$file" ]; then cp -p "$file" "$1.new/"; fi
done
mv "$1.new" "$1"`
	restoreKubeletScript = `for file in "$1"/*; do if [ -f "$file" ]; then cp -p "$file" /var/lib/kubelet/; fi; done`
)

func (u Upgrade) previousKubelet() string { return u.PreviousManifests() + "/kubelet" }

// RestoreKubeletFiles puts back the kubelet's configuration from before [Upgrade.Apply].
func (u Upgrade) RestoreKubeletFiles(ctx context.Context) error {
	_, err := u.Host.Change(ctx, host.Command{Script: restoreKubeletScript, Args: []string{u.previousKubelet()}})
	return err
}
