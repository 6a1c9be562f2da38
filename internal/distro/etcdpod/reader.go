package etcdpod

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	// readerScript ends the pod by itself, should the client be killed.
	readerScript = `/bin/sleep 300`

	// chrootScript runs the script $2 in the node's file system, so that links lead where they do there, and then
	// prints the mark $1. The sleep is there because a runtime may drop output that is still buffered at the end.
	chrootScript = `mark=$1 script=$2
shift 2
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin
for chroot in /host/usr/sbin/chroot /host/usr/bin/chroot; do [ ! -x "$chroot" ] || break; done
"$chroot" /host /bin/sh -c "$script" sh "$@" || exit
printf %s "$mark"
/bin/sleep 15`
)

// StartReader runs a pod that can read the files of a static pod's node, for [Pod.Run]. The caller must delete it.
func StartReader(ctx context.Context, api *kube.API, staticPod string) (*Pod, error) {
	return start(ctx, &Pod{api: api}, staticPod, readerPod)
}

// readerPod takes the model's image only because the node is sure to have it. It has the node's root read-only.
func readerPod(model *corev1.Pod, node *corev1.Node) (*corev1.Pod, error) {
	pod := podBeside(model, readerScript)
	mountShell(pod, node)
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		RunAsUser:                new(int64(0)),
		ReadOnlyRootFilesystem:   new(true),
		AllowPrivilegeEscalation: new(false),
		Capabilities: &corev1.Capabilities{
			Drop: []corev1.Capability{"ALL"},
			Add:  []corev1.Capability{"SYS_CHROOT", "DAC_READ_SEARCH"},
		},
		// SELinux keeps any other type of container from reading the cluster's keys.
		SELinuxOptions: &corev1.SELinuxOptions{Type: "spc_t"},
	}
	mountFromNode(pod, "root", "/", "/host", corev1.HostPathDirectory)
	return pod, nil
}

// Run runs a script as root in the node's file system, in a pod from [StartReader], and returns what it printed.
func (p *Pod) Run(ctx context.Context, script string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	mark := rand.Text()
	stdout, stderr := &markedOutput{mark: mark, complete: cancel}, &markedOutput{mark: mark, complete: func() {}}
	command := p.shell(chrootScript, append([]string{mark, script}, args...)...)
	err := p.api.Conn().Stream(ctx, command, stdout, stderr, func() {})
	if out, complete := bytes.CutSuffix(stdout.bytes(), []byte(mark)); complete {
		return out, nil
	}
	if message := strings.TrimSpace(string(stderr.bytes())); message != "" || err == nil {
		err = errors.New("the script did not finish: " + message)
	}
	return nil, fmt.Errorf("exec in pod %s: %w", p.name, err)
}

// markedOutput collects a stream, and says when it ends in the mark.
type markedOutput struct {
	mark     string
	complete func()

	mu   sync.Mutex
	data []byte
}

func (o *markedOutput) Write(data []byte) (int, error) {
	const limit = 128 << 20
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.data)+len(data) > limit {
		return 0, fmt.Errorf("the output is above the limit of %d MiB", limit>>20)
	}
	o.data = append(o.data, data...)
	if bytes.HasSuffix(o.data, []byte(o.mark)) {
		o.complete()
	}
	return len(data), nil
}

func (o *markedOutput) bytes() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clip(o.data)
}
