// Package preflight checks the hosts of an operation before anything is changed, all at once.
// It returns what it has found, and changes neither the cluster nor its arguments.
package preflight

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	timeLimit = time.Minute
	// maxSkew is the drift at which etcd begins to complain.
	maxSkew = time.Second
)

// Result is what the checks have found out about hosts that pass them.
type Result struct {
	// Targets are the given ones, with what a joining host needs.
	Targets plan.Targets
	// NotReady names the Nodes that are not ready, if a node leaves.
	NotReady []string
	// Clients says whether the API's clients must follow a change of the nodes.
	Clients plan.ClientUpdate
	// ClientURLs has one URL for each etcd host that joins.
	ClientURLs []string
	// Notes go with the plan, and NextSteps with the result.
	Notes, NextSteps []string
}

// checker is one run of the checks.
type checker struct {
	inspect.Inspector
	notReady []string
	clients  plan.ClientUpdate
	// workerProxy is empty unless an installer runs a proxy on each worker.
	workerProxy proxy.Program

	mu               sync.Mutex
	findings         []health.Finding
	notes, nextSteps []string
}

func newChecker(in inspect.Inspector) *checker {
	in.Targets.Joining = slices.Clone(in.Targets.Joining)
	in.Targets.Leaving = slices.Clone(in.Targets.Leaving)
	return &checker{Inspector: in}
}

func (c *checker) result() Result {
	return Result{Targets: c.Targets, NotReady: c.notReady, Clients: c.clients, Notes: c.notes, NextSteps: c.nextSteps}
}

func (c *checker) fail(check, subject, hint, format string, args ...any) {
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

func (c *checker) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

func (c *checker) verdict() error {
	if len(c.findings) == 0 {
		return nil
	}
	slices.SortFunc(c.findings, func(a, b health.Finding) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Check, b.Check),
			cmp.Compare(a.Message, b.Message))
	})
	return &health.Refusal{
		Reason: "the hosts are not ready for this, and nothing was changed", Findings: merged(c.findings),
	}
}

// merged joins neighbors that have the same hint, such as every route that one firewall blocks.
func merged(findings []health.Finding) []health.Finding {
	var out []health.Finding
	for _, f := range findings {
		last := len(out) - 1
		if last >= 0 && out[last].Subject == f.Subject && out[last].Hint == f.Hint {
			out[last].Message += "; " + f.Message
		} else {
			out = append(out, f)
		}
	}
	return out
}

// clockOffset is a host's clock minus ours, give or take margin.
func clockOffset(ctx context.Context, h *host.Host) (offset, margin time.Duration, err error) {
	began := time.Now()
	found, err := inspect.Ask(ctx, h, "time")
	margin = time.Since(began) / 2
	seconds, _ := strconv.ParseFloat(found.One("time"), 64)
	return time.UnixMicro(int64(seconds * 1e6)).Sub(began.Add(margin)), margin, err
}

func (c *checker) checkClock(ctx context.Context, t, peer plan.Target) {
	own, ownMargin, err := clockOffset(ctx, c.SSH(t))
	other, otherMargin, otherErr := clockOffset(ctx, c.SSH(peer))
	err = cmp.Or(err, otherErr)
	skew := (own - other).Abs()
	if err != nil {
		c.fail("ssh", t.Name, "Run it again.", "could not compare clocks: %v", err)
	} else if skew > maxSkew+ownMargin+otherMargin {
		c.fail("clock", t.Name, "Set up NTP there.",
			"its clock is %s off that of %s", skew.Round(100*time.Millisecond), peer.Name)
	}
}

func (c *checker) checkPorts(t plan.Target, found inspect.Answers, ports ...string) {
	for _, port := range ports {
		if slices.Contains(found["ports"], port) {
			c.fail("ports", t.Name, "Find the process: ss -ltnp", "port %s is in use", port)
		}
	}
}

// checkRoute dials from one host. If nothing listens there yet, a refusal proves the route.
func (c *checker) checkRoute(ctx context.Context, subject string, from plan.Target, address string, listens bool) {
	ctx, cancel := context.WithTimeout(ctx, c.Clients.Timeout)
	defer cancel()
	conn, err := host.DialFrom(c.SSH(from), address)(ctx)
	if err == nil {
		_ = conn.Close()
	} else if listens || !probe.IsRefused(err) {
		cause := probe.Classify(err).Cause
		if ctx.Err() != nil {
			cause = "no answer"
		}
		c.fail("network", subject, "Open that port in the firewalls between them.",
			"%s cannot reach %s (%s)", from.Name, address, cause)
	}
}

// checkPeering dials between a host that will listen at own and every other member, both ways.
func (c *checker) checkPeering(ctx context.Context, t plan.Target, own []string) {
	var all sync.WaitGroup
	for _, other := range c.Readable(c.Targets.Staying, c.Targets.Leaving, c.Targets.Joining) {
		if other.Name == t.Name {
			continue
		}
		all.Go(func() {
			for _, address := range hostPorts(own) {
				c.checkRoute(ctx, t.Name, other, address, false)
			}
		})
		all.Go(func() {
			if other.MemberID != 0 {
				c.checkRoute(ctx, t.Name, t, hostPorts(other.PeerURLs)[0], true)
			}
		})
	}
	all.Wait()
}

func hostPorts(urls []string) []string {
	addresses := make([]string, len(urls))
	for i, raw := range urls {
		u, err := url.Parse(raw)
		if err == nil {
			addresses[i] = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
		}
	}
	return addresses
}

func hostOf(hostPort string) string { name, _, _ := net.SplitHostPort(hostPort); return name }
func portOf(hostPort string) string { _, port, _ := net.SplitHostPort(hostPort); return port }

// checkStaleFiles refuses a host that holds the files of an earlier cluster, unless they may be moved away.
func (c *checker) checkStaleFiles(t *plan.Target, found inspect.Answers, paths []string) {
	t.StaleFiles = slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return found.One("holds="+path) == ""
	})
	if len(t.StaleFiles) > 0 && !c.MoveStaleFiles {
		c.fail("leftovers", t.Name, "If they are of no use, add --set-aside-leftovers.",
			"it holds stale files: %s", strings.Join(t.StaleFiles, ", "))
	}
}
