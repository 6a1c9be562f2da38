package embedded

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const healthPlugin = "kubectl-cp_health"

// BuildPlugin puts what [Cluster.Health] runs into binDir. It works from anywhere in the test module.
func BuildPlugin(ctx context.Context, binDir string) error {
	// The product builds in its own module, with its own versions of what both modules use.
	const module = "github.com/kubectlcp/kubectl-cp"
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return fmt.Errorf("find the product's module: %w", err)
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", filepath.Join(binDir, healthPlugin), "./cmd/kubectl-cp")
	build.Dir = strings.TrimSpace(string(root))
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the plugin: %w\n%s", err, out)
	}
	return nil
}

// Health returns the plugin's health command, aimed at these members and at nothing else.
func (c *Cluster) Health(ctx context.Context, binDir string, args ...string) *exec.Cmd {
	args = append([]string{"--etcd-endpoints", c.Endpoints()}, args...)
	cmd := exec.CommandContext(ctx, filepath.Join(binDir, healthPlugin), args...)
	// The caller's kubeconfig, service account, inventory and certificates could lead to a real cluster.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KUBE") || strings.HasPrefix(variable, "ETCDCTL_")
	})
	cmd.Env = append(cmd.Env, "KUBECONFIG="+os.DevNull)
	return cmd
}
