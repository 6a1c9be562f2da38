package kubeadm

import (
	"bufio"
	"cmp"
	"context"
	_ "embed" // For the script.
	"errors"
	"io"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed components.sh
var componentsScript string

// pauseScript ends the pause by itself, when its input ends or after half a second.
const pauseScript = `pids=$(pids_of kube-apiserver)
echo waiting
read -r _ || exit 0
trap 'kill -CONT $pids 2>/dev/null || true' EXIT
trap 'exit 1' TERM
kill -STOP $pids 2>/dev/null || true
echo paused
timeout 0.5 head -c 1 >/dev/null || true`

// Pause holds a host's apiserver still for a moment, so that it sends etcd no write. Its clients only see a delay.
type Pause struct {
	input  *io.PipeWriter
	output *bufio.Reader
	ended  chan error
}

// PreparePause returns once [Pause.Begin] takes no more than a round trip. The caller must call [Pause.End].
func PreparePause(ctx context.Context, h host.Verified) (*Pause, error) {
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	p := &Pause{input: input, output: bufio.NewReader(output), ended: make(chan error, 1)}
	go func() {
		_, err := h.Change(ctx, host.Command{Script: componentsScript + pauseScript, Stdin: stdin, Stdout: stdout})
		ended := cmp.Or(err, errors.New("the pause has ended"))
		stdin.CloseWithError(ended)
		stdout.CloseWithError(ended)
		p.ended <- err
	}()
	_, err := p.output.ReadString('\n')
	return p, err
}

// Begin returns once the apiserver stands still.
func (p *Pause) Begin() error {
	_, err := io.WriteString(p.input, "\n")
	if err == nil {
		_, err = p.output.ReadString('\n')
	}
	return err
}

// End returns once the apiserver runs again.
func (p *Pause) End() error {
	_ = p.input.Close()
	_, _ = io.Copy(io.Discard, p.output)
	return <-p.ended
}

// StartAPIServer is [StartControlPlane] for the apiserver alone.
func StartAPIServer(ctx context.Context, h host.Verified) error {
	const script = `if [ -e "$stopped/kube-apiserver.yaml" ]; then mv "$stopped/kube-apiserver.yaml" "$manifests/"; fi`
	_, err := h.Change(ctx, host.Command{Script: componentsScript + script})
	return err
}
