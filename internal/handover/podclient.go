package handover

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/exec"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// maxOutput is how much of a reply is read, and how much of the end of a command's output is kept.
const maxOutput = 1 << 20

// podClient runs commands and HTTP requests in the workload's own pods, and nowhere else.
type podClient interface {
	exec(ctx context.Context, in PodRef, container string, command []string) (output string, err error)
	call(ctx context.Context, in PodRef, request Call) (body string, err error)
}

// apiPodClient uses the apiserver's exec and port-forward, so it works from a laptop and under any NetworkPolicy.
type apiPodClient struct {
	api      *kube.API
	workload *workload
}

func (c apiPodClient) pod(ref PodRef) (*corev1.Pod, error) {
	p := c.workload.pod(ref)
	if p == nil {
		return nil, fmt.Errorf("pod %s does not belong to %s", ref.Name, c.workload.Workload.Name)
	}
	return p, nil
}

// tail keeps the end of a stream.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(len(t.kept)-maxOutput, 0):]
	return len(p), nil
}

var colorCodes = regexp.MustCompile(`\x1b\[[0-9;]*m`)

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return colorCodes.ReplaceAllString(string(t.kept), "")
}

func (c apiPodClient) exec(ctx context.Context, in PodRef, container string, command []string) (string, error) {
	p, err := c.pod(in)
	if err != nil {
		return "", err
	}
	container = cmp.Or(container, p.Annotations["kubectl.kubernetes.io/default-container"], p.Spec.Containers[0].Name)
	request := kube.Command{Namespace: p.Namespace, Pod: p.Name, Container: container, Args: command}
	var stdout, stderr tail
	err = c.api.Conn().Stream(ctx, request, &stdout, &stderr, func() {})
	exit, exited := errors.AsType[exec.ExitError](err)
	switch {
	case exited:
		code := fmt.Sprint("exit code ", exit.ExitStatus())
		err = fmt.Errorf("%s: %s", p.Name, cmp.Or(lastLine(stderr.String()), lastLine(stdout.String()), code))
	case err != nil:
		err = fmt.Errorf("exec in %s: %w", p.Name, err)
	}
	return stdout.String(), err
}

func (c apiPodClient) call(ctx context.Context, in PodRef, request Call) (string, error) {
	p, err := c.pod(in)
	if err != nil {
		return "", err
	}
	if !ownPort(p, request.Port) {
		return "", fmt.Errorf("%s shares its node's network, and does not declare the port %d", p.Name, request.Port)
	}
	token, err := c.token(ctx, request.Token)
	if err != nil {
		return "", err
	}
	tunnel, err := c.api.OpenTunnel(ctx, p.Namespace, p.Name)
	if err != nil {
		return "", err
	}
	defer tunnel.Close()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return tunnel.Dial(ctx, request.Port) }
	return send(ctx, dial, request, token)
}

// ownPort keeps a policy from reaching the node's other processes through a pod on the host's network.
func ownPort(p *corev1.Pod, port int) bool {
	for _, container := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, declared := range container.Ports {
			if int(declared.ContainerPort) == port {
				return true
			}
		}
	}
	return !p.Spec.HostNetwork
}

// token reads only a Secret that names the policy. Otherwise a policy could have any Secret sent to a pod.
func (c apiPodClient) token(ctx context.Context, ref *SecretKey) (string, error) {
	if ref == nil {
		return "", nil
	}
	secret, err := c.workload.conn.CoreV1().Secrets(c.workload.Namespace).Get(ctx, ref.Secret, metav1.GetOptions{})
	switch {
	case err != nil:
		return "", err
	case secret.Annotations[OptInAnnotation] != c.workload.Policy:
		return "", fmt.Errorf("the Secret %s lacks the annotation %s: %s, which lets this policy use it",
			ref.Secret, OptInAnnotation, c.workload.Policy)
	case len(secret.Data[ref.Key]) == 0:
		return "", fmt.Errorf("the Secret %s has no key %s", ref.Secret, ref.Key)
	}
	return strings.TrimSpace(string(secret.Data[ref.Key])), nil
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// send follows no redirect, and connects only through dial, whatever the path says.
func send(ctx context.Context, dial dialFunc, call Call, token string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, call.Method, call.url(), strings.NewReader(call.Body))
	if err != nil {
		return "", err
	}
	if call.Body != "" {
		request.Header.Set("Content-Type", cmp.Or(call.ContentType, "application/json"))
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       dial,
		// The apiserver has authenticated the pod's node, and the rest of the route is the pod's loopback.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", request.Method, call.Path, err)
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxOutput))
	body := string(data)
	if token != "" { // An error's text is stored and shown.
		body = strings.ReplaceAll(body, token, "[token]")
	}
	if err == nil && response.StatusCode/100 != 2 {
		reason := strings.TrimSuffix(response.Status+": "+lastLine(body), ": ")
		err = fmt.Errorf("%s %s: %s", request.Method, call.Path, reason)
	}
	return body, err
}
