package bundle

import (
	"bytes"
	"context"
	_ "embed" // For the script.
	"errors"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
)

//go:embed host.sh
var hostScript string

// hostLimit is far more than the script prints. It guards against a host that does not stop.
const hostLimit = 32 << 20

func (b *Bundle) collectHosts(ctx context.Context) {
	if b.Clients.Hosts == nil {
		if d := b.Snapshot.Distribution; d == nil || len(d.Servers) > 0 {
			b.miss("the hosts' files, journals and state", "that needs --ssh or -i INVENTORY")
		}
		return
	}
	for _, listed := range b.Clients.Hosts.Relevant() {
		b.tasks.Go(func() { b.collectListed(ctx, listed) })
	}
}

func (b *Bundle) collectListed(ctx context.Context, listed inventory.Host) {
	name := listed.Name
	if seen := b.Snapshot.Host(name); seen != nil {
		name = seen.Name
		if !seen.SSH.OK() {
			b.miss("the files, journal and state of "+name, firstCause(seen.SSH))
			return
		}
	}
	b.collectHost(ctx, name, b.Clients.Hosts.SSH(listed.Name), "")
}

// collectHost runs the script's parts side by side, so that a journal or a runtime that hangs costs only its own.
// root goes before every path, and is empty except in tests.
func (b *Bundle) collectHost(ctx context.Context, name string, h *host.Host, root string) {
	for part, what := range map[string]string{
		"files":    "the manifests and configuration",
		"logs":     "the containers' logs",
		"journals": "the journal",
		"state":    "the state",
	} {
		b.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 2*b.fileTimeout())
			defer cancel()
			out := &limitedBuffer{}
			args := []string{part, root, strconv.Itoa(logLines), strconv.Itoa(logLimit + 1)}
			_, err := h.Run(ctx, host.Command{Script: hostScript, Args: args, Stdout: out})
			if err != nil {
				b.fail(what+" of "+name, err)
			}
			b.addHostOutput(name, out.data)
		})
	}
}

type limitedBuffer struct{ data []byte }

func (l *limitedBuffer) Write(p []byte) (int, error) {
	if len(l.data)+len(p) > hostLimit {
		return 0, errors.New("the host has sent too much")
	}
	l.data = append(l.data, p...)
	return len(p), nil
}

// addHostOutput reads records of a kind, a name and a content, each ended by NUL. One that is not whole is left out.
func (b *Bundle) addHostOutput(node string, output []byte) {
	const fields = 3
	for rest := bytes.Split(output, []byte{0}); len(rest) > fields; rest = rest[fields:] {
		kind, file, content := string(rest[0]), path.Base(string(rest[1])), rest[2]
		switch kind {
		case "manifest":
			b.addManifest(fileName("nodes", node, "manifests", file), content)
		case "yaml":
			name := fileName("nodes", node, "config", file)
			if err := b.addYAML(name, content); err != nil {
				b.fail(name, err)
			}
		case "env":
			b.add(entry{name: fileName("nodes", node, "config", file), text: b.environment(string(content))})
		case "log":
			b.addLog(fileName("nodes", node, "logs", file), content, nil)
		case "text":
			b.add(entry{name: fileName("nodes", node, file), text: string(content)})
		case "missing":
			b.miss(file+" of "+node, strings.TrimSpace(string(content)))
		}
	}
}

var (
	podKind = regexp.MustCompile(`(?m)^\W*kind\W+Pod\b`)
	// In a manifest that cannot be decoded, nothing says which name a value belongs to.
	commentOrValue = regexp.MustCompile(`(^|\s)#.*|\bvalue"?:.*`)
	fieldOrFlag    = regexp.MustCompile(`^\s*(- +)?["']?(--\w|[\w./-]+"?:(\s|$))`)
	variableName   = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)
)

// addManifest takes only pods, since a key or a kubeconfig may have been left in the directory. One that is not
// valid YAML may well be the incident, so its lines are kept, without their comments and values.
func (b *Bundle) addManifest(name string, content []byte) {
	switch {
	case !podKind.Match(content):
		b.miss(name, "it is not a pod's manifest")
	case b.addYAML(name, content) != nil:
		b.add(entry{name: name, text: withoutValues(string(content))})
	}
}

// withoutValues keeps the numbers of the lines, which the kubelet's error refers to. It keeps only the lines that
// have a field or a flag, so the lines of a long value go, and so does a flag's value that is a word of its own.
func withoutValues(manifest string) string {
	var out strings.Builder
	for line := range strings.Lines(manifest) {
		if !fieldOrFlag.MatchString(line) {
			line = "#\n"
		}
		out.WriteString(commentOrValue.ReplaceAllString(line, " # left out"))
	}
	return out.String()
}

// environment keeps a file's assignments, and nothing else of it.
func (b *Bundle) environment(file string) string {
	var out strings.Builder
	for line := range strings.Lines(file) {
		name, value, assigns := strings.Cut(strings.TrimSpace(line), "=")
		if assigns && variableName.MatchString(name) {
			out.WriteString(name + "=" + b.redactor.Variable(name, strings.Trim(value, `"'`)) + "\n")
		}
	}
	return out.String()
}
