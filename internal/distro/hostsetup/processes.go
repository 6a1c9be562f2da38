package hostsetup

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

type process struct {
	started time.Time
	command []string
	// environment holds only etcd's variables.
	environment map[string]string
}

func (f *Files) readProcesses() {
	boot := f.timeIn("boot")
	for name, content := range f.sections {
		id, isProcess := strings.CutPrefix(name, "process:")
		lines := strings.Split(strings.TrimSuffix(content, "\n"), "\n")
		ticks, err := strconv.ParseInt(lines[0], 10, 64)
		if !isProcess || err != nil || len(lines) < 2 {
			continue
		}
		p := process{
			started:     boot.Add(time.Duration(ticks) * (time.Second / ticksPerSecond)),
			command:     lines[1:],
			environment: map[string]string{},
		}
		for line := range strings.Lines(f.sections["environment:"+id]) {
			variable, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
			p.environment[variable] = value
		}
		f.processes = append(f.processes, p)
	}
	slices.SortFunc(f.processes, func(a, b process) int { return b.started.Compare(a.started) })
}

// process returns the newest process of a component, since an older one is on its way out, or nil. f may be nil.
func (f *Files) process(component string) *process {
	if f == nil {
		return nil
	}
	for i := range f.processes {
		p := &f.processes[i]
		if path.Base(p.command[0]) == component && (component != kube.Etcd || f.isOurMember(p)) {
			return p
		}
	}
	return nil
}

// isOurMember tells the cluster's etcd from a second one on the host, such as that for Events.
func (f *Files) isOurMember(p *process) bool {
	if f.etcd != nil {
		return p.environment["ETCD_NAME"] == f.etcd.Name() &&
			p.environment["ETCD_LISTEN_PEER_URLS"] == f.etcd.Env.Get("ETCD_LISTEN_PEER_URLS")
	}
	const flag = "listen-peer-urls"
	return nodetemplate.ParseFlags(p.command)[flag] == kube.Flag(f.manifests[kube.Etcd], flag)
}

// running returns a pod with the command line of its process, where the two can be compared.
func (f *Files) running(component string, pod *corev1.Pod) *corev1.Pod {
	p := f.process(component)
	if p == nil || pod == nil {
		return pod
	}
	words := slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
	// The kubelet expands variables, and a wrapper or a line break hides where the arguments end.
	opaque := func(word string) bool { return strings.Contains(word, "$(") || strings.Contains(word, "\n") }
	if len(words) == 0 || path.Base(words[0]) != component || slices.ContainsFunc(words, opaque) {
		return pod
	}
	running := pod.DeepCopy()
	running.Spec.Containers[0].Command = append([]string{words[0]}, p.command[1:]...)
	running.Spec.Containers[0].Args = nil
	return running
}

// unapplied labels the flags in which a component's process differs from its manifest or its environment file.
func (f *Files) unapplied(component string) []string {
	var labels []string
	p := f.process(component)
	if component == kube.Etcd && f.etcd != nil && p != nil {
		for _, flag := range comparedEtcdFlags() {
			if p.environment[etcdVariable(flag)] != f.etcd.Env.Get(etcdVariable(flag)) {
				labels = append(labels, etcdVariable(flag))
			}
		}
		return labels
	}
	manifest := f.manifests[component]
	written, running := nodetemplate.Settings(manifest), nodetemplate.Settings(f.running(component, manifest))
	for _, setting := range slices.Concat(written, running) {
		same := func(s cluster.Setting) bool {
			return s.Label() == setting.Label() && slices.Equal(s.Values, setting.Values)
		}
		if !slices.ContainsFunc(written, same) || !slices.ContainsFunc(running, same) {
			labels = append(labels, setting.Label())
		}
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

// pending reports whether a component's process may be using something other than these files as they are now.
func (f *Files) pending(component string, files ...string) bool {
	p := f.process(component)
	if p == nil {
		return false
	}
	return len(f.unapplied(component)) > 0 || slices.ContainsFunc(files, func(file string) bool {
		_, changed, exists := f.times(file)
		return file != "" && (!exists || changed.After(p.started.Add(startMargin)))
	})
}

// outdated returns the keys and kubeconfigs that were written after the process that reads them, once, had started.
func (f *Files) outdated(component string) []string {
	var files []string
	switch component {
	case kube.APIServer:
		files = append(f.tokenVerifiers(), f.file(component, signingKeyFlag))
		if !f.reloadsEncryption() {
			files = append(files, f.file(component, encryptionFlag))
		}
	case kube.ControllerManager:
		files = []string{f.file(component, "kubeconfig"), f.file(component, secretSignerFlag)}
	case kube.Scheduler:
		files = []string{f.file(component, "kubeconfig")}
	}
	p := f.process(component)
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(file string) bool {
		written, _, exists := f.times(file)
		return p == nil || !exists || !written.After(p.started.Add(startMargin))
	})
}
