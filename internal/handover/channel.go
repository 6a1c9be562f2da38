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

// outputLimit is how much of a reply is read, and how much of the end of a command's output is kept.
const outputLimit = 1 << 20

// throughAPI is the real [channel]. It goes by the API server, so it works from a laptop and under any NetworkPolicy.
type throughAPI struct {
	api      *kube.API
	workload *workload
}

func (t throughAPI) own(party PodRef) (*corev1.Pod, error) {
	if p := t.workload.pod(party); p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("%s is no pod of %s", party.Name, t.workload.Workload.Name)
}

// tail keeps the end of two streams.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(len(t.kept)-outputLimit, 0):]
	return len(p), nil
}

var colours = regexp.MustCompile(`\x1b\[[0-9;]*m`)

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return colours.ReplaceAllString(string(t.kept), "")
}

func (t throughAPI) exec(ctx context.Context, in PodRef, container string, command []string) (string, error) {
	p, err := t.own(in)
	if err != nil {
		return "", err
	}
	var stdout, stderr tail
	container = cmp.Or(container, p.Annotations["kubectl.kubernetes.io/default-container"], p.Spec.Containers[0].Name)
	err = t.api.Conn().Stream(ctx, kube.Command{Namespace: p.Namespace, Pod: p.Name, Container: container, Args: command}, &stdout, &stderr, func() {})
	if exit := exec.ExitError(nil); errors.As(err, &exit) {
		err = fmt.Errorf("%s: %s", p.Name, cmp.Or(lastLine(stderr.String()), lastLine(stdout.String()), fmt.Sprint("exit code ", exit.ExitStatus())))
	} else if err != nil {
		err = fmt.Errorf("exec in %s: %w", p.Name, err)
	}
	return stdout.String(), err
}

func (t throughAPI) call(ctx context.Context, in PodRef, request Call) (string, error) {
	p, err := t.own(in)
	if err != nil {
		return "", err
	}
	if !ownPort(p, request.Port) {
		return "", fmt.Errorf("%s shares its node's network, and does not declare the port %d", p.Name, request.Port)
	}
	token, err := t.token(ctx, request.Token)
	if err != nil {
		return "", err
	}
	tunnel, err := t.api.OpenTunnel(ctx, p.Namespace, p.Name)
	if err != nil {
		return "", err
	}
	defer tunnel.Close()
	return send(ctx, func(ctx context.Context) (net.Conn, error) { return tunnel.Dial(ctx, request.Port) }, request, token)
}

// ownPort keeps a policy from the node's other programs, which a pod on the host's network would lead to.
func ownPort(p *corev1.Pod, port int) bool {
	return !p.Spec.HostNetwork || slices.ContainsFunc(slices.Concat(p.Spec.Containers, p.Spec.InitContainers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(declared corev1.ContainerPort) bool { return int(declared.ContainerPort) == port })
	})
}

// token reads only a Secret that names the policy, or a policy could have any Secret sent to a pod.
func (t throughAPI) token(ctx context.Context, ref *SecretKey) (string, error) {
	if ref == nil {
		return "", nil
	}
	secret, err := t.workload.CoreV1().Secrets(t.workload.Namespace).Get(ctx, ref.Secret, metav1.GetOptions{})
	switch {
	case err != nil:
		return "", err
	case secret.Annotations[OptInAnnotation] != t.workload.Policy:
		return "", fmt.Errorf("the Secret %s lacks the annotation %s: %s, which lets this policy use it", ref.Secret, OptInAnnotation, t.workload.Policy)
	case len(secret.Data[ref.Key]) == 0:
		return "", fmt.Errorf("the Secret %s has no key %s", ref.Secret, ref.Key)
	}
	return strings.TrimSpace(string(secret.Data[ref.Key])), nil
}

// send follows no redirect, and every connection goes where dial leads, whatever the path says.
func send(ctx context.Context, dial func(context.Context) (net.Conn, error), call Call, token string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, cmp.Or(call.Method, http.MethodGet), fmt.Sprintf("%s://localhost:%d%s", cmp.Or(call.Scheme, "http"), call.Port, call.Path), strings.NewReader(call.Body))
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
		DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // The API server has vouched for the pod, and the rest of the way is its loopback.
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", request.Method, call.Path, err)
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, outputLimit))
	body := string(data)
	if token != "" { // An error's text is stored and shown.
		body = strings.ReplaceAll(body, token, "[token]")
	}
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s", request.Method, call.Path, strings.TrimSuffix(response.Status+": "+lastLine(body), ": "))
	}
	return body, err
}
