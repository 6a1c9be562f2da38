package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Command is a process to run in a container. No shell is involved.
type Command struct {
	Namespace, Pod, Container string
	Args                      []string
	// ReadOnly allows a second start on another connection while the first hangs.
	ReadOnly bool
}

// Exec runs the command and returns its output. If the process ran and failed, the error is its
// standard error; if it could not be run, the error is a [probe.RouteError].
func (a *API) Exec(ctx context.Context, command Command) ([]byte, error) {
	type output = outcome[[]byte]
	delay := time.Hour
	if command.ReadOnly {
		delay = a.streamDelay()
	}
	var running atomic.Int32
	attempt := func(ctx context.Context) (output, bool) {
		if running.Load() > 0 { // The process is slow, and another connection would not help.
			<-ctx.Done()
			return output{err: &probe.RouteError{Err: ctx.Err()}}, false
		}
		var started atomic.Bool
		stdout, err := a.Conn().exec(ctx, command, func() { started.Store(true); running.Add(1) })
		// An apiserver accepts a WebSocket before it calls the kubelet, which may then turn it down and take another.
		if started.Load() && err != nil && probe.Classify(err).Reason == cluster.ReasonKubeletRejected {
			running.Add(-1)
			return output{err: err}, false
		}
		return output{value: stdout, err: err}, started.Load()
	}
	best := hedge.Race(ctx, delay, func(o output) int { return probe.Rank(probe.Classify(o.err)) }, repeat(attempt)...)
	return best.value, best.err
}

// Stream runs the command once. If ctx ends first, the streams may still be written to afterwards.
func (c *Conn) Stream(ctx context.Context, command Command, stdout, stderr io.Writer, started func()) error {
	executor, err := c.executor(command, started)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { // A handshake that hangs ignores the context.
		done <- executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: stdout, Stderr: stderr})
	}()
	select {
	case err = <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Conn) exec(ctx context.Context, command Command, started func()) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	err := c.Stream(ctx, command, &stdout, &stderr, started)
	var exit exec.ExitError
	switch {
	case err == nil:
		return stdout.Bytes(), nil
	case errors.As(err, &exit) && stderr.Len() > 0:
		return stdout.Bytes(), errors.New(strings.TrimSpace(stderr.String()))
	}
	return nil, &probe.RouteError{Err: fmt.Errorf("exec in %s: %w", command.Pod, err)}
}

func (c *Conn) executor(command Command, started func()) (remotecommand.Executor, error) {
	options := &corev1.PodExecOptions{Container: command.Container, Command: command.Args, Stdout: true, Stderr: true}
	url := c.CoreV1().RESTClient().Post().Namespace(command.Namespace).Resource("pods").Name(command.Pod).
		SubResource("exec").VersionedParams(options, scheme.ParameterCodec).URL()
	config := rest.CopyConfig(c.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if err == nil && response.StatusCode == http.StatusSwitchingProtocols {
				started()
			}
			return response, err
		})
	})
	websocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	legacy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, legacy, needsSPDY)
}
