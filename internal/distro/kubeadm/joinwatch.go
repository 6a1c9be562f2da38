package kubeadm

import (
	"cmp"
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed joinstatus.sh
var joinStatusScript string

const stopJoinScript = `pid=$(cat "$1/pid" 2>/dev/null) || exit 0
if grep -qsx kubeadm "/proc/$pid/comm"; then kill "$pid"; fi`

const (
	joinPollInterval = 2 * time.Second
	// stopJoinTimeout is how long a host gets to end a join before we stop waiting for it.
	stopJoinTimeout = 15 * time.Second
	// A component that has exited this often, each time within shortRun, is in a crash loop. An apiserver
	// that is only waiting for its etcd member tries for longer.
	crashLoopExits = 3
	shortRun       = 10 * time.Second
	// kubeletErrorEvery counts reports. A kubelet complains all the time until its apiserver runs, so
	// its errors are shown only when a phase takes long, and then only every so often.
	kubeletErrorEvery = 8
)

// runWatched runs a command under the host's lock. Meanwhile it reports on the join that is running
// there, and ends that join once it cannot succeed or is interrupted.
func (j Join) runWatched(ctx context.Context, command host.Command) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchErr := make(chan error, 1)
	go func() {
		cause := j.watch(ctx)
		watchErr <- cause
		if cause != nil {
			j.stop(ctx)
			cancel()
		}
	}()
	out, err := j.Host.Change(ctx, command)
	cancel()
	cause := <-watchErr
	if cause != nil && (err != nil || strings.TrimSpace(string(out)) == j.Operation+" failed") {
		return nil, fmt.Errorf("%w: %w", ErrJoinFailed, cause)
	}
	return out, err
}

// watch returns why the join must end, or nil when ctx does.
func (j Join) watch(ctx context.Context) error {
	var progress joinProgress
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-j.Interrupt:
			return errors.New("it was interrupted")
		case <-time.After(joinPollInterval):
		}
		pollCtx, cancel := context.WithTimeout(ctx, 2*joinPollInterval)
		out, err := j.Host.Run(pollCtx, host.Command{Script: joinStatusScript, Args: []string{joinDir}})
		cancel()
		if err != nil {
			continue
		}
		status, failure := progress.update(string(out))
		if failure != nil {
			return failure
		}
		if status != "" {
			j.Report(status)
		}
	}
}

// stop signals kubeadm until ctx ends, since it may not have started yet.
func (j Join) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopJoinTimeout)
	defer cancel()
	for ctx.Err() == nil {
		_, _ = j.Host.Run(ctx, host.Command{Script: stopJoinScript, Args: []string{joinDir}})
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

// joinProgress follows a join through the reports of joinstatus.sh.
type joinProgress struct {
	// shortRuns holds the logs of each component's runs that exited immediately.
	shortRuns map[string]map[string]bool
	// firstKubeletRestarts is the first count seen, which may include failures from before the join.
	firstKubeletRestarts *int
	// phase is kubeadm's latest line, which the last phaseReports reports have had.
	phase        string
	phaseReports int
	// componentError and kubeletError are the errors that the status shows.
	componentError, kubeletError string
}

// update returns what the join is waiting for, and an error if it cannot succeed.
func (p *joinProgress) update(report string) (status string, failure error) {
	for line := range strings.Lines(report) {
		kind, rest, _ := strings.Cut(strings.TrimRight(line, "\n"), "\t")
		switch kind {
		case "kubeadm":
			if rest != p.phase {
				p.phase = rest
				p.phaseReports = 0
				p.componentError, p.kubeletError = "", ""
			}
			p.phaseReports++
		case "kubelet":
			restarts, message, _ := strings.Cut(rest, "\t")
			if message != "" && p.phaseReports%kubeletErrorEvery == 0 {
				p.kubeletError = "the kubelet's last error: " + shorten(message)
			}
			if p.kubeletKeepsExiting(restarts) {
				return "", fmt.Errorf("the kubelet exits whenever it starts: %s", shorten(message))
			}
		case "exit":
			component, message, exits := p.recordExit(rest)
			if exits >= crashLoopExits {
				return "", fmt.Errorf("%s exits whenever it starts: %s", component, message)
			}
			p.componentError = component + " exited: " + message
		}
	}
	lastError := cmp.Or(p.componentError, p.kubeletError)
	if lastError != "" {
		return p.phase + "; " + lastError, nil
	}
	return p.phase, nil
}

func (p *joinProgress) kubeletKeepsExiting(count string) bool {
	restarts, err := strconv.Atoi(count)
	if err != nil {
		return false
	}
	if p.firstKubeletRestarts == nil || restarts < *p.firstKubeletRestarts {
		p.firstKubeletRestarts = &restarts
	}
	return restarts-*p.firstKubeletRestarts >= crashLoopExits
}

// recordExit reads the component, its log, the time of the log's first line, and its last line.
func (p *joinProgress) recordExit(report string) (component, message string, shortRuns int) {
	parts := strings.SplitN(report+"\t\t\t", "\t", 4)
	component, log := parts[0], parts[1]
	// A line of a container's log begins with the time, the stream and a flag.
	lastLine := strings.SplitN(parts[3]+"   ", " ", 4)
	began, beganErr := time.Parse(time.RFC3339Nano, parts[2])
	ended, endedErr := time.Parse(time.RFC3339Nano, lastLine[0])
	if p.shortRuns == nil {
		p.shortRuns = map[string]map[string]bool{}
	}
	if p.shortRuns[component] == nil {
		p.shortRuns[component] = map[string]bool{}
	}
	if beganErr == nil && endedErr == nil && ended.Sub(began) < shortRun {
		p.shortRuns[component][log] = true
	}
	return component, shorten(lastLine[3]), len(p.shortRuns[component])
}
