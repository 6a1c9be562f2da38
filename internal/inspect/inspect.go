// Package inspect reads from hosts and from the API what a Snapshot does not hold: what a new node or etcd member is
// to look like, and which pods must be handed over. It changes nothing.
//
// The preflight checks call it to refuse early, and the actions call it again just before they act.
package inspect

import (
	"cmp"
	"context"
	_ "embed" // For the script.
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

//go:embed inspect.sh
var inspectScript string

// Settings are the user's choices for work on hosts.
type Settings struct {
	Join    kubeadm.Options
	Drain   kube.DrainOptions
	Upgrade UpgradeSettings
	// Like names the one peer that new nodes are to resemble. If it is empty, all must agree.
	Like string
	// AbandonPinned lets a node leave although volumes or pods can run nowhere else.
	AbandonPinned bool
	// MoveStaleFiles accepts stale files on a host that joins, and has them moved away.
	MoveStaleFiles bool
	// CADirs may hold the key of etcd's CA, and EtcdBinary is the binary for new members.
	CADirs     []string
	EtcdBinary string
}

// Inspector reads the hosts of one operation.
type Inspector struct {
	Settings
	Clients  *clients.Set
	Snapshot *cluster.Snapshot
	Targets  plan.Targets
}

// SSH returns the target's host.
func (in Inspector) SSH(t plan.Target) *host.Host { return in.Clients.Hosts.SSH(t.Host) }

// Readable returns the healthy targets whose hosts have answered.
func (in Inspector) Readable(targets ...[]plan.Target) []plan.Target {
	isReadable := func(t plan.Target) bool { return !t.Unhealthy && in.Clients.Facts(t.Name) != nil }
	return plan.Filter(slices.Concat(targets...), isReadable)
}

// Answers holds what a host said, by question.
type Answers map[string][]string

// One returns the first answer that is not empty.
func (a Answers) One(question string) string { return cmp.Or(a[question]...) }

// Ask puts questions to a host. inspect.sh lists them.
func Ask(ctx context.Context, h *host.Host, questions ...string) (Answers, error) {
	out, err := h.Run(ctx, host.Command{Script: inspectScript, Args: questions})
	return ParseAnswers(out), err
}

// Questions returns one question of the kind for each subject.
func Questions(kind string, subjects ...string) []string {
	var questions []string
	for _, subject := range subjects {
		questions = append(questions, kind+"="+subject)
	}
	return questions
}

// ParseAnswers reads lines of a question, a tab and an answer.
func ParseAnswers(out []byte) Answers {
	found := Answers{}
	for line := range strings.Lines(string(out)) {
		name, value, ok := strings.Cut(line, "\t")
		if ok {
			found[name] = append(found[name], strings.TrimSpace(value))
		}
	}
	return found
}
