package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed join.sh
var joinScript string

// ErrJoinFailed means that the join cannot succeed, so that the host must be rolled back.
var ErrJoinFailed = errors.New("kubeadm join failed")

// Options are the operator's own settings for kubeadm join.
type Options struct {
	IgnorePreflightErrors []string
	// Patches is a directory on the joining host.
	Patches string
}

// NewNode is the configuration that a host gets when it joins.
type NewNode struct {
	nodetemplate.Host
	Template *nodetemplate.Template
	Labels   map[string]string
	Taints   []corev1.Taint
	APIPort  int
	// NodeIP is for a host with several addresses, where the kubelet might choose another. It may be empty.
	NodeIP     string
	CRISocket  string
	PKILink    string
	HostsEntry HostsEntry
	// DatabaseSize is how much a stacked member must fetch before it can be promoted.
	DatabaseSize int64
	// Worker is true if the host already is a Node. kubeadm then leaves its kubelet alone.
	Worker bool
}

// Join joins one host to the control plane.
type Join struct {
	Options
	Client kubernetes.Interface
	Config *Config
	// Operation is the ID of the operation that it is part of.
	Operation string
	Host      host.Verified
	Node      *NewNode
	// BackupDir is the directory that keeps the host's files that the join replaces.
	BackupDir string
	Now       time.Time
	// Report receives what the join is waiting for. Closing Interrupt ends the join, as a failure.
	Report    func(string)
	Interrupt <-chan struct{}
}

// Run joins the host, unless an earlier run of the same operation has. Its token lasts only as long as it does.
// It returns the host's files that it replaced, which are now in [Join.BackupDir].
func (j Join) Run(ctx context.Context) (replaced []string, err error) {
	err = j.joinOnce(ctx)
	if err != nil && !errors.Is(err, ErrJoinFailed) {
		return nil, err // The join may still be running, and need its token.
	}
	err = errors.Join(err, RevokeToken(ctx, j.Client, j.Operation, j.Node.Name))
	if err != nil {
		return nil, err
	}
	return j.finish(ctx)
}

func (j Join) joinOnce(ctx context.Context) error {
	// Taking the host's lock waits for a join that has outlived its run.
	out, err := j.runWatched(ctx, host.Command{Script: "cat /var/lib/kubectl-cp/join 2>/dev/null || true"})
	if err != nil {
		return err
	}
	switch strings.TrimSpace(string(out)) {
	case j.Operation + " joined":
		return nil
	case j.Operation + " failed":
		return fmt.Errorf("%w; its log is /var/lib/kubectl-cp/join.log", ErrJoinFailed)
	}
	conflicts := j.Node.Template.Conflicts
	if len(conflicts) > 0 {
		return fmt.Errorf("%w: its peers no longer agree: %s", ErrJoinFailed, strings.Join(conflicts, "; "))
	}
	token, err := j.createToken(ctx)
	if err != nil {
		return fmt.Errorf("create a bootstrap token: %w", err)
	}
	if err := j.prepare(ctx, token); err != nil {
		return err
	}
	args := []string{j.Operation, joinDir, "unix://" + j.Node.CRISocket}
	_, err = j.runWatched(ctx, host.Command{Script: joinScript, Args: args})
	if exit, ok := errors.AsType[*host.ExitError](err); ok {
		cause := strings.Join(strings.Fields(strings.ReplaceAll(exit.Stderr, token, "TOKEN")), " ")
		return fmt.Errorf("%w: %s", ErrJoinFailed, cause)
	}
	return err
}
