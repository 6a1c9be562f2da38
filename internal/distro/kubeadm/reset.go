package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/systemd"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed reset.sh
var resetScript string

func reset(
	ctx context.Context, h host.Verified, config *Config, removal Removal, call string, args ...string,
) ([]byte, error) {
	return h.Change(ctx, host.Command{
		Script: systemd.WithTimerFunctions(resetScript + call + ` "$@"`),
		Args:   append([]string{config.PKI(), removal.DataDir, strconv.FormatBool(removal.KeepNode)}, args...),
	})
}

// MoveStaleFiles moves what an earlier cluster left on a host into backupDir, and resets the host.
func MoveStaleFiles(ctx context.Context, h host.Verified, config *Config, backupDir string) error {
	_, err := reset(ctx, h, config, Removal{DataDir: config.DataDir()}, "move_stale_files", backupDir)
	return err
}

// UndoJoin resets a host whose join failed, and gives it back the files that it had before.
// dataDir is empty when etcd is external. keepNode is for a host that was a worker before.
func UndoJoin(ctx context.Context, h host.Verified, config *Config, dataDir string, keepNode bool) error {
	_, err := reset(ctx, h, config, Removal{DataDir: dataDir, KeepNode: keepNode}, "undo_join", undoDir, joinDir)
	return err
}

// Removal says what to take off a host that has left the control plane.
type Removal struct {
	// DataDir is that of its stacked member, and empty when etcd is external.
	DataDir  string
	KeepData bool
	// KeepNode leaves the host a worker, with its kubelet and its pods.
	KeepNode bool
	// FilesInUse are the files that its components read. A path that ends in a slash is a directory of them.
	// The ones that hold secrets are deleted.
	FilesInUse []string
	// KeepDirs hold the files of an external etcd member that stays on the host.
	KeepDirs []string
}

// Remove resets a host that has left, and deletes the cluster's keys and data from it.
// It returns the paths that are left in the data directory.
func Remove(ctx context.Context, h host.Verified, config *Config, removal Removal) ([]string, error) {
	out, err := reset(ctx, h, config, removal, "remove_node",
		strconv.FormatBool(removal.KeepData),
		config.timerPattern(),
		strings.Join(removal.FilesInUse, "\n"),
		strings.Join(removal.KeepDirs, "\n"),
	)
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), err
}
