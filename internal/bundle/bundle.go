// Package bundle collects what a ticket about a control plane needs into one archive. It only reads, it never reads a
// Secret or a key file, and all that it does read is redacted.
package bundle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/redact"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	// A log keeps its last logLines lines, and of those its last logLimit bytes.
	logLines = 2000
	logLimit = 512 << 10
	// fileLimit is for any other file. An apiserver's metrics are the largest.
	fileLimit = 8 << 20
	// totalLimit is before compression, which leaves about a tenth.
	totalLimit = 96 << 20
	// These are multiples of the probe timeout: for one file, and for all of them.
	fileTimeouts  = 4
	totalTimeouts = 10
)

// Sources are what a bundle is made from.
type Sources struct {
	Clients *clients.Set
	// Snapshot is the one that Report judges. It is nil if the cluster could not even be looked up.
	Snapshot *cluster.Snapshot
	Report   *health.Report
	// ReportText is the report as people read it.
	ReportText string
	// Pages are what single processes serve.
	Pages []observe.Page
	// Tool is the version of kubectl-cp.
	Tool string
	// Env is this process's environment. Its secrets are searched for, since an error may quote one.
	Env []string
}

// Bundle is what has been collected.
type Bundle struct {
	Sources
	redactor   *redact.Redactor
	totalLimit int
	tasks      sync.WaitGroup

	mu      sync.Mutex
	entries []entry
	gaps    []Gap
}

// Collect reads everything at once, under a deadline. It never fails: what it could not read is listed in the bundle.
func Collect(ctx context.Context, sources Sources) *Bundle {
	b := &Bundle{Sources: sources, redactor: redact.New(), totalLimit: totalLimit}
	b.learnCredentials()
	b.addDocument("report.json", b.Report)
	b.add(entry{name: "report.txt", text: b.ReportText})
	if b.Snapshot == nil {
		b.miss("everything but the report", "the cluster could not be looked up")
		return b
	}
	ctx, cancel := context.WithTimeout(ctx, totalTimeouts*b.Clients.Timeout)
	defer cancel()
	b.addObserved()
	b.collectAPI(ctx)
	b.collectHosts(ctx)
	for _, page := range b.Pages {
		b.tasks.Go(func() { b.addPage(ctx, fileName("nodes", page.Host, page.Name), page.Open) })
	}
	b.tasks.Wait()
	return b
}

// learnCredentials tells the redactor of the secrets that this process holds.
func (b *Bundle) learnCredentials() {
	b.redactor.LearnEnvironment(b.Env)
	if b.Clients.API != nil {
		b.redactor.Learn(b.Clients.API.Secrets()...)
	}
	if b.Clients.ContextAPI != nil {
		b.redactor.Learn(b.Clients.ContextAPI.Secrets()...)
	}
	if b.Clients.Hosts == nil {
		return
	}
	inventory := b.Clients.Hosts.Inventory
	for _, h := range inventory.Hosts {
		for target := &h.SSH; target != nil; target = target.Jump {
			b.redactor.Learn(target.Password.Reveal(), target.SudoPassword.Reveal(), target.PrivateKey.Reveal())
		}
	}
	for name := range inventory.Vars {
		b.redactor.LearnEnvironment([]string{name + "=" + inventory.Vars.Get(name)})
	}
}

// addObserved adds what the health check has read already.
func (b *Bundle) addObserved() {
	s := b.Snapshot
	b.addDocument("versions.json", versionsOf(b.Tool, s))
	b.addDocument("etcd.json", s.Etcd)
	if len(s.Etcd.Endpoints) == 0 {
		b.miss("etcd's member lists", "no route to a member is known")
	}
	for _, endpoint := range s.Etcd.Endpoints {
		if len(endpoint.Members) == 0 {
			b.miss("the member list of "+endpoint.Name(), firstCause(endpoint.Answer, endpoint.Quorum))
		}
	}
	if s.Balancer != nil {
		b.addDocument("balancer.json", s.Balancer)
	}
}

// firstCause returns the first cause that the results give.
func firstCause(results ...cluster.ProbeResult) string {
	for _, result := range results {
		if result.Cause != "" {
			return result.Cause
		}
	}
	return "no answer"
}

// versionsOf lists the version of each component, by host.
func versionsOf(tool string, s *cluster.Snapshot) map[string]any {
	hosts := map[string]map[string]string{}
	note := func(host, component, version string) {
		if version != "" && hosts[host] == nil {
			hosts[host] = map[string]string{}
		}
		if version != "" {
			hosts[host][component] = version
		}
	}
	versions := map[string]any{"kubectl-cp": tool, "hosts": hosts}
	nodes := s.Nodes
	if s.Distribution != nil {
		versions[string(s.Distribution.Name)] = s.Distribution.Version
		for _, server := range s.Distribution.Servers {
			nodes = append(nodes, server.Node)
		}
	}
	for _, node := range nodes {
		note(node.Name, "kubelet", node.KubeletVersion)
		for component, pod := range map[string]*cluster.Pod{
			"kube-apiserver":          node.APIServer.Pod,
			"kube-controller-manager": node.ControllerManager.Pod,
			"kube-scheduler":          node.Scheduler.Pod,
		} {
			if pod != nil {
				note(node.Name, component, pod.Version)
			}
		}
	}
	for _, endpoint := range s.Etcd.Endpoints {
		note(endpoint.Name(), "etcd", endpoint.Version)
	}
	return versions
}

func (b *Bundle) add(e entry) {
	if e.text == "" && e.document == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.entries = append(b.entries, e)
}

func (b *Bundle) miss(what, why string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gaps = append(b.gaps, Gap{What: what, Why: why})
}

func (b *Bundle) fail(what string, err error) {
	result := probe.Unknown(err)
	switch {
	case errors.Is(err, context.Canceled):
		b.miss(what, "interrupted")
	case result.Denied != "":
		b.miss(what, "you may not "+result.Denied)
	case strings.HasSuffix(result.Cause, "…"):
		// The cause was shortened, perhaps in the middle of a secret, which the redactor would then not know.
		b.miss(what, result.Cause[:strings.LastIndex(result.Cause, " ")+1]+"…")
	default:
		b.miss(what, result.Cause)
	}
}

// addDocument adds a value as JSON or YAML, whichever its name says.
func (b *Bundle) addDocument(name string, value any) {
	data, err := json.Marshal(value)
	if err == nil {
		err = b.addJSON(name, data)
	}
	if err != nil {
		b.fail(name, err)
	}
}

func (b *Bundle) addJSON(name string, data []byte) error {
	if len(data) > fileLimit {
		return fmt.Errorf("it is larger than %d MiB", fileLimit>>20)
	}
	var document any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber() // etcd's indexes would otherwise be rounded.
	if err := decoder.Decode(&document); err != nil {
		return err
	}
	b.redactor.Study(document)
	b.add(entry{name: name, document: document})
	return nil
}

type opener = func(context.Context) (io.ReadCloser, error)

// read returns up to limit bytes and one more, and what it has read by then if it fails.
func (b *Bundle) read(ctx context.Context, open opener, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, b.fileTimeout())
	defer cancel()
	body, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return io.ReadAll(io.LimitReader(body, limit+1))
}

func (b *Bundle) fileTimeout() time.Duration { return fileTimeouts * b.Clients.Timeout }

// addPage adds the beginning of a text. A line that is cut goes whole, since half a secret would not be recognised.
func (b *Bundle) addPage(ctx context.Context, name string, open opener) {
	data, err := b.read(ctx, open, fileLimit)
	reply, _ := errors.AsType[*kube.ReplyError](err)
	if reply != nil && strings.Contains(reply.Body, "[-]") { // A health endpoint names the checks that fail.
		data, err = []byte(reply.Body+"\n"), nil
	}
	if err != nil {
		b.fail(name, err)
	}
	cut := err != nil || len(data) > fileLimit
	if cut {
		data = data[:bytes.LastIndexByte(data, '\n')+1]
	}
	b.add(entry{name: name, text: string(data), cut: cut})
}

// splitLine matches where the container runtime has split a long line, and perhaps a secret, in two.
var splitLine = regexp.MustCompile(`(?m)^(\S+ std(?:out|err)) P (.*)\n\S+ std(?:out|err) ([PF]) `)

// addLog adds the end of a log, from the beginning of a line.
func (b *Bundle) addLog(name string, log []byte, err error) {
	if err != nil {
		b.fail(name, err)
		log = log[:bytes.LastIndexByte(log, '\n')+1]
	}
	cut := len(log) > logLimit || bytes.Count(log, []byte("\n")) >= logLines
	if len(log) > logLimit {
		_, log, _ = bytes.Cut(log[len(log)-logLimit-1:], []byte("\n"))
	}
	for bytes.Contains(log, []byte(" P ")) && splitLine.Match(log) {
		log = splitLine.ReplaceAll(log, []byte("$1 $3 $2"))
	}
	b.add(entry{name: name, text: string(log), cut: cut})
}
