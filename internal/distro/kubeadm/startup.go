package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed startup.sh
var startupScript string

// startedAfter is how long an apiserver must have run to be past reading its flags and files.
const startedAfter = 3 * time.Second

// ErrCrashLoop means that an apiserver will not start, however long the wait.
var ErrCrashLoop = errors.New("kube-apiserver exits whenever it starts")

// Startup follows the kubelet's attempts to start a host's apiserver.
type Startup struct {
	Host *host.Host

	exits joinProgress
}

// Started reports whether the apiserver runs. If it does not, the error says why, and may be [ErrCrashLoop].
func (s *Startup) Started(ctx context.Context) (bool, error) {
	out, err := s.Host.Run(ctx, host.Command{Script: startupScript})
	if err != nil {
		return false, err
	}
	return s.update(string(out))
}

func (s *Startup) update(report string) (bool, error) {
	age, lastExit, _ := strings.Cut(strings.TrimRight(report, "\n"), "\n")
	seconds, _ := strconv.Atoi(strings.TrimSpace(age))
	if time.Duration(seconds)*time.Second >= startedAfter {
		return true, nil
	}
	_, message, shortRuns := s.exits.recordExit(lastExit)
	switch {
	case shortRuns >= crashLoopExits:
		return false, fmt.Errorf("%w: %s", ErrCrashLoop, message)
	case shortRuns > 0:
		return false, errors.New("it exited: " + message)
	}
	return false, nil
}
