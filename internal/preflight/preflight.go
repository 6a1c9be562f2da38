// Package preflight checks the hosts of an operation before anything is changed, all at once,
// and completes its intent with what it learns. It changes nothing itself.
package preflight

import (
	"cmp"
	"context"
	_ "embed" // For the script.
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

//go:embed inspect.sh
var inspectScript string

const (
	timeLimit = time.Minute
	// mostSkew is the drift at which etcd begins to complain.
	mostSkew = time.Second
)

// Settings are the operator's choices for work on hosts.
type Settings struct {
	Join  kubeadm.Options
	Drain kube.DrainOptions
	// Like names the one peer that new nodes are to resemble. If it is empty, all must agree.
	Like string
	// AbandonPinned lets a node leave although volumes or pods can run nowhere else.
	AbandonPinned bool
	// SetAside accepts leftovers on a host that joins, and has them set aside.
	SetAside bool
	// CADirs may hold the key of etcd's CA, and EtcdBinary is the program for new members.
	CADirs     []string
	EtcdBinary string
}

// Check is one round of checking, on the latest Snapshot.
type Check struct {
	Settings
	Clients  *clients.Set
	Snapshot *cluster.Snapshot
	Intent   *plan.Intent

	mu       sync.Mutex
	findings []health.Finding
}

func (c *Check) fail(check, subject, hint, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	finding := health.Finding{
		Check:    "preflight." + check,
		Severity: health.SeverityError,
		Subject:  subject,
		Message:  fmt.Sprintf(format, args...),
		Hint:     hint,
	}
	// A fault of the peers is found once for each host that joins.
	isRepeat := slices.ContainsFunc(c.findings, func(f health.Finding) bool {
		return f.Subject == finding.Subject && f.Message == finding.Message
	})
	if !isRepeat {
		c.findings = append(c.findings, finding)
	}
}

func (c *Check) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Intent.Notes = append(c.Intent.Notes, fmt.Sprintf(format, args...))
}

func (c *Check) verdict() error {
	if len(c.findings) == 0 {
		return nil
	}
	slices.SortFunc(c.findings, func(a, b health.Finding) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Check, b.Check), cmp.Compare(a.Message, b.Message))
	})
	return &health.Refusal{Reason: "the hosts are not ready for this, and nothing was changed", Findings: merged(c.findings)}
}

// merged joins neighbours that have one cure, such as every route that one firewall blocks.
func merged(findings []health.Finding) []health.Finding {
	var out []health.Finding
	for _, f := range findings {
		if last := len(out) - 1; last >= 0 && out[last].Subject == f.Subject && out[last].Hint == f.Hint {
			out[last].Message += "; " + f.Message
		} else {
			out = append(out, f)
		}
	}
	return out
}

func (c *Check) ssh(t plan.Target) *host.Host { return c.Clients.Hosts.SSH(t.Host) }

// readable returns those of the targets whose hosts answered and are sound.
func (c *Check) readable(targets ...[]plan.Target) []plan.Target {
	return slices.DeleteFunc(slices.Concat(targets...), func(t plan.Target) bool { return t.Unhealthy || c.Clients.Facts(t.Name) == nil })
}

// answers holds what a host said, by question.
type answers map[string][]string

func (a answers) one(question string) string { return cmp.Or(a[question]...) }

func inspect(ctx context.Context, h *host.Host, questions ...string) (answers, error) {
	out, err := h.Run(ctx, host.Command{Script: inspectScript, Args: questions})
	return parseAnswers(out), err
}

func parseAnswers(out []byte) answers {
	found := answers{}
	for line := range strings.Lines(string(out)) {
		if name, value, ok := strings.Cut(line, "\t"); ok {
			found[name] = append(found[name], strings.TrimSpace(value))
		}
	}
	return found
}

func ask(kind string, subjects ...string) []string {
	var questions []string
	for _, subject := range subjects {
		questions = append(questions, kind+"="+subject)
	}
	return questions
}

// clockOffset is a host's clock minus ours, give or take doubt.
func clockOffset(ctx context.Context, h *host.Host) (offset, doubt time.Duration, err error) {
	began := time.Now()
	found, err := inspect(ctx, h, "time")
	doubt = time.Since(began) / 2
	seconds, _ := strconv.ParseFloat(found.one("time"), 64)
	return time.UnixMicro(int64(seconds * 1e6)).Sub(began.Add(doubt)), doubt, err
}

func (c *Check) checkClock(ctx context.Context, t, peer plan.Target) {
	own, ownDoubt, err := clockOffset(ctx, c.ssh(t))
	other, otherDoubt, otherErr := clockOffset(ctx, c.ssh(peer))
	if err := cmp.Or(err, otherErr); err != nil {
		c.fail("ssh", t.Name, "Run it again.", "could not compare clocks: %v", err)
	} else if skew := (own - other).Abs(); skew > mostSkew+ownDoubt+otherDoubt {
		c.fail("clock", t.Name, "Set up NTP there.", "its clock is %s off that of %s", skew.Round(100*time.Millisecond), peer.Name)
	}
}

func (c *Check) checkPorts(t plan.Target, found answers, ports ...string) {
	for _, port := range ports {
		if slices.Contains(found["ports"], port) {
			c.fail("ports", t.Name, "Find the program: ss -ltnp", "port %s is in use", port)
		}
	}
}

// checkRoute dials from one host. If nothing listens there yet, a refusal proves the way.
func (c *Check) checkRoute(ctx context.Context, subject string, from plan.Target, address string, listens bool) {
	ctx, cancel := context.WithTimeout(ctx, c.Clients.Timeout)
	defer cancel()
	conn, err := host.DialFrom(c.ssh(from), address)(ctx)
	if err == nil {
		_ = conn.Close()
	} else if listens || !probe.IsRefused(err) {
		cause := probe.Classify(err).Cause
		if ctx.Err() != nil {
			cause = "no answer"
		}
		c.fail("network", subject, "Open that port in the firewalls between them.", "%s cannot reach %s (%s)", from.Name, address, cause)
	}
}

// checkPeering dials between a host that will listen at own and every other member, both ways.
func (c *Check) checkPeering(ctx context.Context, t plan.Target, own []string) {
	var all sync.WaitGroup
	for _, other := range c.readable(c.Intent.Staying, c.Intent.Leaving, c.Intent.Joining) {
		if other.Name == t.Name {
			continue
		}
		all.Go(func() {
			for _, address := range hostPorts(own) {
				c.checkRoute(ctx, t.Name, other, address, false)
			}
		})
		all.Go(func() {
			if other.Member != 0 {
				c.checkRoute(ctx, t.Name, t, hostPorts(other.PeerURLs)[0], true)
			}
		})
	}
	all.Wait()
}

func hostPorts(urls []string) []string {
	addresses := make([]string, len(urls))
	for i, raw := range urls {
		if u, err := url.Parse(raw); err == nil {
			addresses[i] = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
		}
	}
	return addresses
}

func hostOf(hostPort string) string { name, _, _ := net.SplitHostPort(hostPort); return name }
func portOf(hostPort string) string { _, port, _ := net.SplitHostPort(hostPort); return port }

// checkLeftovers refuses a host that holds an earlier life's files, unless they may be set aside.
func (c *Check) checkLeftovers(t *plan.Target, found answers, paths []string) {
	t.Leftovers = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return found.one("holds="+path) == "" })
	if len(t.Leftovers) > 0 && !c.SetAside {
		c.fail("leftovers", t.Name, "If they are of no use, add --set-aside-leftovers.", "it holds leftovers: %s", strings.Join(t.Leftovers, ", "))
	}
}

func (c *Check) keySearch() etcdservice.KeySearch {
	search := etcdservice.KeySearch{Dirs: c.CADirs}
	for _, h := range c.Snapshot.Hosts {
		if h.SSH.OK() {
			search.Hosts = append(search.Hosts, c.Clients.Hosts.SSH(h.InventoryName))
		}
	}
	return search
}
