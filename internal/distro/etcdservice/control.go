package etcdservice

import (
	"context"
	_ "embed" // For the script.

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

//go:embed stalefiles.sh
var staleFilesScript string

// A member that is far behind takes a long time to report ready, so only an exit counts as a failure.
const startScript = `systemctl --quiet enable etcd.service
systemctl start --no-block etcd.service
systemctl list-unit-files --no-legend --state=enabled '*etcd*.timer' | while read -r timer _; do
	systemctl start --no-block -- "$timer"
done
for _ in $(seq 100); do
	sleep 0.2
	case $(systemctl show etcd.service -p SubState --value) in
	running) exit 0 ;;
	failed | auto-restart) journalctl --no-pager -o cat -n 4 -u etcd.service >&2; exit 1 ;;
	esac
done`

// Start starts a member that has been added to the cluster as self.
func (s *Service) Start(ctx context.Context, h host.Verified, members []cluster.Member, self cluster.ID) error {
	env := s.Env.With("ETCD_INITIAL_CLUSTER", initialCluster(members, self, s.Name()))
	if err := h.WriteFile(ctx, s.EnvFile, []byte(env.String()), 0o640); err != nil {
		return err
	}
	_, err := h.Change(ctx, host.Command{Script: startScript})
	return err
}

// MoveStaleFiles stops and disables a host's etcd, and moves files and the contents of directories to backupDir.
func MoveStaleFiles(ctx context.Context, h host.Verified, backupDir string, paths []string) error {
	_, err := h.Change(ctx, host.Command{Script: staleFilesScript, Args: append([]string{backupDir}, paths...)})
	return err
}
