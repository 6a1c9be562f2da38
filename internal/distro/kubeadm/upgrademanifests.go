package kubeadm

import (
	"bytes"
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// kubeadm's own control-plane phase needs the node's apiserver to serve while its etcd member restarts, forgets every
// edit, and after a failure puts a copy of a running member's files over its data. So the new kubeadm only writes the
// manifests, beforehand and to one side. They are put in place while the apiserver is stopped.

//go:embed swap.sh
var swapScript string

const stoppedManifestDir = "/etc/kubernetes/kubectl-cp-stopped/"

// ErrManifestEdited means that a manifest is neither the one that an upgrade has read, nor the one that it has made.
var ErrManifestEdited = errors.New("a manifest has changed")

// Upgrade is the upgrade of one host.
type Upgrade struct {
	Options
	Host host.Verified
	// Node is the name of the host's Node.
	Node string
	// Version is the new one of Kubernetes. It is empty if only etcd changes.
	Version string
	// EtcdTag is the tag of a stacked etcd's new image. If it is empty, kubeadm chooses.
	EtcdTag string
	// IgnoreCoreDNS overrules the preflight checks of the Corefile.
	IgnoreCoreDNS bool
	// Dir is on the host. It holds the new programs in bin, and what the upgrade leaves there.
	Dir string
}

func (u Upgrade) kubeadm() string { return u.Dir + "/bin/kubeadm" }

// PreviousManifests is the directory that keeps the manifests from before the upgrade.
func (u Upgrade) PreviousManifests() string { return u.Dir + "/previous" }

func (u Upgrade) newManifests() string { return u.Dir + "/new" }

// ReadManifests returns the components' manifests, also those that have been stopped, and the text of each.
func ReadManifests(ctx context.Context, h *host.Host) (Manifests, map[string][]byte, error) {
	var paths []string
	for _, component := range Components() {
		paths = append(paths, manifestDir+component+".yaml", stoppedManifestDir+component+".yaml")
	}
	files, err := ReadFiles(ctx, h, paths)
	if err != nil {
		return nil, nil, err
	}
	manifests, texts := Manifests{}, map[string][]byte{}
	for i, file := range paths {
		component := Components()[i/2]
		if _, found := files[file]; !found {
			continue
		}
		texts[component] = files[file].Content
		if manifests[component], err = ParsePod(string(texts[component])); err != nil {
			return nil, nil, fmt.Errorf("%s: read %s: %w", h.Name(), file, err)
		}
	}
	return manifests, texts, nil
}

// Prepare makes the new manifests, with every edit of the present ones, and stores both in [Upgrade.Dir].
// It changes nothing that runs.
func (u Upgrade) Prepare(ctx context.Context, config *Config) (Manifests, error) {
	current, texts, err := ReadManifests(ctx, u.Host.Host)
	if err != nil {
		return nil, err
	}
	next, err := u.merge(ctx, Renderer{Host: u.Host.Host, Config: config, Node: u.Node, Current: current})
	if err != nil {
		return nil, err
	}
	stored, err := ReadFiles(ctx, u.Host.Host, []string{u.newManifests() + "/"})
	if err != nil {
		return nil, err
	}
	for component, pod := range next {
		file := "/" + component + ".yaml"
		text := texts[component]
		if pod != current[component] {
			text, err = yaml.Marshal(pod)
		} else if bytes.Equal(stored[u.newManifests()+file].Content, text) {
			continue // An earlier attempt has put it in place, and the way back must stay.
		}
		if err == nil {
			err = u.Host.WriteFile(ctx, u.PreviousManifests()+file, texts[component], 0o600)
		}
		if err == nil {
			err = u.Host.WriteFile(ctx, u.newManifests()+file, text, 0o600)
		}
		if err != nil {
			return nil, err
		}
	}
	return next, nil
}

// merge returns the very pod that runs for a component that needs no change.
func (u Upgrade) merge(ctx context.Context, r Renderer) (Manifests, error) {
	if u.Version == "" {
		return withEtcdTag(r.Current, u.EtcdTag), nil
	}
	next, _, err := r.render(ctx, u.kubeadm(), u.Version, u.EtcdTag)
	if err != nil {
		return nil, err
	}
	base, exact, err := r.Base(ctx, "kubeadm")
	if err != nil { // The installed kubeadm may be missing, or too old for what runs.
		base, exact, err = r.Base(ctx, u.kubeadm())
	}
	if err != nil {
		return nil, err
	}
	merged := Manifests{}
	for component, pod := range r.Current {
		merged[component] = pod
		if !isNewerTag(next.Tag(component), r.Current.Tag(component)) {
			continue
		}
		revision := nodetemplate.Revision{
			Base: base[component], Current: pod, Next: next[component], InexactBase: !exact,
		}
		if merged[component], err = revision.Merge(); err != nil {
			return nil, fmt.Errorf("%s: carry the edits of %s over: %w", u.Host.Name(), component, err)
		}
	}
	return merged, nil
}

func withEtcdTag(current Manifests, tag string) Manifests {
	pod := current[kube.Etcd]
	if pod == nil {
		return nil
	}
	if isNewerTag(tag, current.Tag(kube.Etcd)) {
		pod = pod.DeepCopy()
		main := nodetemplate.MainContainer(pod)
		repository, _ := nodetemplate.SplitImage(main.Image)
		main.Image = repository + ":" + tag
	}
	return Manifests{kube.Etcd: pod}
}

// isNewerTag keeps an etcd that is ahead of kubeadm's own as it is, which is what kubeadm does.
func isNewerTag(tag, than string) bool {
	next, nextErr := version.ParseGeneric(tag)
	current, currentErr := version.ParseGeneric(than)
	return tag != than && (nextErr != nil || currentErr != nil || !next.LessThan(current))
}

// Install puts the prepared manifests of the components in place, and returns those that were not yet.
func (u Upgrade) Install(ctx context.Context, components ...string) (changed []string, err error) {
	return u.swap(ctx, u.PreviousManifests(), u.newManifests(), components)
}

// Revert undoes [Upgrade.Install].
func (u Upgrade) Revert(ctx context.Context, components ...string) (changed []string, err error) {
	return u.swap(ctx, u.newManifests(), u.PreviousManifests(), components)
}

func (u Upgrade) swap(ctx context.Context, from, to string, components []string) ([]string, error) {
	args := append([]string{from, to}, components...)
	out, err := u.Host.Change(ctx, host.Command{Script: componentsScript + endPodsScript + swapScript, Args: args})
	if exit, ok := errors.AsType[*host.ExitError](err); ok && exit.Code == 3 {
		return nil, fmt.Errorf("%w: %s", ErrManifestEdited, strings.TrimSpace(exit.Stderr))
	}
	return strings.Fields(string(out)), err
}

// Images returns the image of each component. That of a sidecar does not change.
func (m Manifests) Images() []string {
	var images []string
	for _, component := range Components() {
		if m[component] != nil {
			images = append(images, nodetemplate.MainContainer(m[component]).Image)
		}
	}
	return images
}
