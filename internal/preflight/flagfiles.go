package preflight

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// namedPaths returns the values of a change that may be files for the component to read.
func namedPaths(change cluster.ComponentChange) []string {
	var paths []string
	for _, flag := range change.Flags {
		for _, value := range flag.Values {
			if flag.Name != auditLogFlag && path.IsAbs(value) && path.Clean(value) == value && value != "/" {
				paths = append(paths, value)
			}
		}
	}
	return paths
}

// apiServerFile returns where the last of some values, a path that the apiserver opens, is on the host.
func (h *flagHost) apiServerFile(values []string) string {
	if len(values) == 0 {
		return ""
	}
	value := values[len(values)-1]
	return cmp.Or(nodetemplate.HostPath(h.components[kube.APIServer].Pod, value), value)
}

func (c *flagChecker) readFiles(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	var reads errgroup.Group
	for _, h := range c.hosts {
		if len(h.components) > 0 {
			reads.Go(func() error { return c.readHost(ctx, h) })
		}
	}
	return reads.Wait()
}

func (c *flagChecker) readHost(ctx context.Context, h *flagHost) (err error) {
	paths := slices.Collect(maps.Keys(c.Files))
	for name, component := range h.components {
		paths = slices.Concat(paths, []string{component.File}, namedPaths(c.changeOf(name)))
		if c.changeOf(name).Flags == nil && len(c.Files) == 0 {
			continue
		}
		state, err := kubeadm.Trial{Host: host.Verified{Host: c.SSH(h.Target)}, Component: name}.State(ctx)
		if err != nil {
			return err
		}
		if state.Verdict == kubeadm.TrialOpen {
			h.onTrial = append(h.onTrial, name)
		}
	}
	apiServer, runsAPIServer := h.components[kube.APIServer]
	if runsAPIServer {
		paths = append(paths, h.apiServerFile(apiServer.Values(signingKeyFlag)),
			h.apiServerFile(apiServer.Values(encryptionFlag)),
			h.apiServerFile(c.valuesAfter(h, kube.APIServer, encryptionFlag)))
	}
	h.files, err = kubeadm.ReadFiles(ctx, c.SSH(h.Target), paths)
	return err
}

// names reports whether a flag of the component names the file, or is about to.
func (c *flagChecker) names(component, file string) bool {
	if slices.Contains(namedPaths(c.changeOf(component)), file) {
		return true
	}
	return slices.ContainsFunc(c.running(component), func(h *flagHost) bool {
		pod := h.components[component].Pod
		if pod == nil {
			return strings.Contains(h.components[component].Service.Env.String(), "="+file+"\n")
		}
		for _, value := range nodetemplate.ParseFlags(slices.Concat(pod.Spec.Containers[0].Command,
			pod.Spec.Containers[0].Args)) {
			if value == file || nodetemplate.HostPath(pod, value) == file {
				return true
			}
		}
		return false
	})
}

// usersAmong returns the components that name a file. One that none names may be named in another file, and then goes
// to those that the command line is about.
func (r FlagRequest) usersAmong(names func(component string) bool) []string {
	users := plan.Filter(maint.Components(), names)
	if len(users) > 0 {
		return users
	}
	if len(r.Components) > 0 {
		return r.Components
	}
	return plan.Filter(maint.Components(), func(component string) bool { return r.changeOf(component).Flags != nil })
}

func refuseUnnamedFile(file string) error {
	return plan.Refuse("Add the --set that names it, or say with --component which one reads it.",
		"no flag of any component names %s", file)
}

func (c *flagChecker) assignFiles() error {
	for _, file := range slices.Sorted(maps.Keys(c.Files)) {
		users := c.usersAmong(func(component string) bool { return c.names(component, file) })
		if len(users) == 0 {
			return refuseUnnamedFile(file)
		}
		for _, component := range users {
			c.files[component] = append(c.files[component], file)
		}
	}
	return nil
}

// contentAfter returns what a host's file is to hold. A file that has the same content as one that is replaced may
// be that very file, under the name of a link.
func (c *flagChecker) contentAfter(h *flagHost, file string) []byte {
	present, exists := h.files[file]
	content, given := c.Files[file]
	if given {
		return content
	}
	for other, content := range c.Files {
		if exists && path.Base(other) == path.Base(file) && bytes.Equal(h.files[other].Content, present.Content) {
			return content
		}
	}
	return present.Content
}

func (c *flagChecker) checkSigningKey() error {
	var wanted string
	var present [][]string
	for _, h := range c.running(kube.APIServer) {
		file := h.apiServerFile(h.components[kube.APIServer].Values(signingKeyFlag))
		before, after := inspect.Digest(h.files[file].Content), inspect.Digest(c.contentAfter(h, file))
		present = append(present, []string{before})
		if after != before {
			wanted = after
		}
	}
	if wanted == "" {
		return nil
	}
	return maint.CheckFlag(kube.APIServer, cluster.Flag{Name: signingKeyFlag, Values: []string{wanted}}, present)
}

// changesWithMounts mounts each file that comes with the change, or that it names.
func (c *flagChecker) changesWithMounts() []cluster.ComponentChange {
	var changes []cluster.ComponentChange
	for _, component := range maint.Components() {
		change := c.changeOf(component)
		files := plan.Filter(c.files[component], func(file string) bool { return !c.isShownElsewhere(component, file) })
		for _, file := range namedPaths(change) {
			if c.Files[file] == nil && c.requireOnEveryHost(component, file) {
				files = append(files, file)
			}
		}
		change = withMounts(change, files)
		if len(change.Flags)+len(c.files[component]) > 0 {
			changes = append(changes, change)
		}
	}
	return changes
}

// withMounts mounts the files, and the directory of an audit log, which would be lost with the container.
func withMounts(change cluster.ComponentChange, files []string) cluster.ComponentChange {
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		change.Mounts = append(change.Mounts, cluster.Mount{Path: file})
	}
	for _, flag := range change.Flags {
		if flag.Name != auditLogFlag || len(flag.Values) == 0 {
			continue
		}
		dir := path.Dir(flag.Values[0])
		if path.IsAbs(dir) && dir != "/" && dir != "/dev" {
			change.Mounts = append(change.Mounts, cluster.Mount{Path: dir, Writable: true})
		}
	}
	return change
}

// isShownElsewhere reports whether a volume already shows the file to the component, under another path.
func (c *flagChecker) isShownElsewhere(component, file string) bool {
	return slices.ContainsFunc(c.running(component), func(h *flagHost) bool {
		pod := h.components[component].Pod
		return pod != nil && slices.ContainsFunc(pod.Spec.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool {
			source := nodetemplate.HostPath(pod, m.MountPath)
			return source != path.Clean(m.MountPath) && source != "" && strings.HasPrefix(file+"/", source+"/")
		})
	})
}

// requireOnEveryHost reports whether a value is a file on any host, and then demands it of all that are to change.
func (c *flagChecker) requireOnEveryHost(component, file string) bool {
	has := func(h *flagHost) bool { _, exists := h.files[file]; return exists }
	hosts := c.running(component)
	if !slices.ContainsFunc(hosts, has) {
		return false
	}
	for _, h := range hosts {
		if h.chosen && !has(h) {
			c.fail("flags", h.Name, "Put it on every host: --file LOCAL:"+file, "it lacks %s", file)
		}
	}
	return true
}
