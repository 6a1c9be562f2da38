package nodelocal

import (
	"context"
	_ "embed" // For the script.
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed hold.sh
var holdScript string

// DetectProxy returns the program that Kubespray or KubeKey runs on each worker, or "" if there is none.
// It goes by the labels of their mirror pods, and so needs no SSH.
func DetectProxy(ctx context.Context, client kubernetes.Interface) (proxy.Program, error) {
	options := metav1.ListOptions{LabelSelector: "k8s-app in (kube-nginx,kube-haproxy)", Limit: 1}
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, options)
	if err != nil {
		return "", fmt.Errorf("look for proxies on the workers: %w", err)
	}
	if len(pods.Items) == 0 {
		return "", nil
	}
	return proxy.Program(strings.TrimPrefix(pods.Items[0].Labels["k8s-app"], "kube-")), nil
}

// ReadmissionTime is how long the proxies may go on avoiding an apiserver after it has become ready again.
// If the next one restarted sooner, they could be left with none.
func ReadmissionTime(program proxy.Program, apiServers int) time.Duration {
	switch {
	case program == proxy.HAProxy:
		return 30 * time.Second // The installers' rise 2, with inter 15s.
	case apiServers < 3:
		return 10 * time.Second // The default fail_timeout of nginx. With a third, a restart takes longer than that.
	}
	return 0
}

// Hold has a host refuse new connections to its apiserver during a restart. An apiserver opens its port before it is
// ready, and the workers' proxies would send it requests that fail. A refused connection goes to the next apiserver.
type Hold struct {
	Host   host.Verified
	Server Server
}

// Begin must come while the apiserver is still ready. The hold ends by itself once its successor is.
func (h Hold) Begin(ctx context.Context) error {
	_, err := h.Host.Change(ctx, h.command("begin", 0))
	return err
}

// BeginStopped is [Hold.Begin] for an apiserver that is stopped, and is about to be started.
func (h Hold) BeginStopped(ctx context.Context) error {
	_, err := h.Host.Change(ctx, h.command("begin-stopped", 0))
	return err
}

// End waits up to limit for the apiserver to be ready, and then ends the hold. It also ends one that no restart
// has followed.
func (h Hold) End(ctx context.Context, limit time.Duration) error {
	_, err := h.Host.Run(ctx, h.command("end", limit))
	return err
}

func (h Hold) command(action string, limit time.Duration) host.Command {
	args := []string{action, h.Server.Address, strconv.Itoa(h.Server.Port), strconv.Itoa(int(limit.Seconds()))}
	return host.Command{Script: holdScript, Args: args, Stdin: strings.NewReader(holdScript)}
}
