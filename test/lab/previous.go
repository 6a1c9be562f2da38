package lab

import (
	"context"
	_ "embed" // For the sources that are hashed.
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These profiles are others, one minor release of Kubernetes and of etcd back. Their hosts have the images of both
// releases.
const (
	// PreviousKubeadm is Kubeadm. Its spare hosts have the current release.
	PreviousKubeadm = previousPrefix + Kubeadm
	// PreviousWorkers is Workers.
	PreviousWorkers = previousPrefix + Workers
	// PreviousExternalEtcd is ExternalEtcd, with e1, e2 and e3 as members.
	PreviousExternalEtcd = previousPrefix + ExternalEtcd
	// PreviousCAPI is CAPI. Each Machine gets the programs of its own version.
	PreviousCAPI = previousPrefix + CAPI
)

const (
	previousPrefix     = "previous-"
	previousKubernetes = "1.33.4"
)

// previousRecipe changes whenever previousHost would make something else of the same inputs.
const previousRecipe = "1"

//go:embed cmd/jobpause/main.go
var jobPauseSource string

// current returns the profile that p is the previous release of, or p itself.
func (p Profile) current() Profile { return Profile(strings.TrimPrefix(string(p), previousPrefix)) }

// previous returns nil for a profile of the current release.
func (b *builder) previous(ctx context.Context, profile Profile, current artifacts) (*artifacts, error) {
	if profile == profile.current() {
		return nil, nil
	}
	built := &artifacts{}
	err := together(ctx, func(ctx context.Context) (err error) {
		built.Kubernetes, err = b.previousKubernetes(ctx)
		return err
	}, func(ctx context.Context) (err error) {
		built.Etcd, err = b.tools(ctx, "etcd-previous", map[string]string{
			"etcd":    "go.etcd.io/etcd/server/v3",
			"etcdctl": "go.etcd.io/etcd/etcdctl/v3",
			"etcdutl": "go.etcd.io/etcd/etcdutl/v3",
		}, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	built.Host, err = b.previousHost(ctx, current, *built)
	return built, err
}

func (b *builder) previousKubernetes(ctx context.Context) (string, error) {
	return b.cached(ctx, "kubernetes-previous", []string{previousKubernetes}, func(dir string) error {
		if condaClient() == "" {
			return errors.New("the previous release comes from conda-forge: put micromamba, mamba or conda on PATH")
		}
		prefix := filepath.Join(dir, "environment")
		errs := []error{condaInstall(ctx, prefix, "kubernetes="+previousKubernetes)}
		for _, program := range kubernetesPrograms() {
			errs = append(errs, copyFile(filepath.Join(prefix, "bin", program), filepath.Join(dir, program), 0o755))
		}
		return errors.Join(append(errs, os.RemoveAll(prefix))...)
	})
}

// previousHost is the current host, with the previous programs in place of its own, and their images beside its own.
func (b *builder) previousHost(ctx context.Context, current, previous artifacts) (string, error) {
	inputs := []string{previousRecipe, jobPauseSource}
	for _, dir := range []string{current.Host, previous.Kubernetes, previous.Etcd} {
		inputs = append(inputs, filepath.Base(dir))
	}
	return b.cached(ctx, "host-previous", inputs, func(dir string) error {
		root := filepath.Join(dir, "root")
		store := filepath.Join(root, "var/lib/containerd")
		if err := run(ctx, "cp", "--archive", "--link", filepath.Join(current.Host, "root"), root); err != nil {
			return err
		}
		errs := []error{cloneStore(ctx, filepath.Join(current.Host, "containerd"), store)}
		for _, program := range []string{"kubeadm", "kubelet", "kubectl", "kube-proxy"} {
			target := filepath.Join(root, "usr/local/bin", program)
			errs = append(errs, os.Remove(target), os.Link(filepath.Join(previous.Kubernetes, program), target))
		}
		names, err := imageNames(ctx, previous.Kubernetes)
		if err := errors.Join(append(errs, err, b.addJobPause(ctx, root, current))...); err != nil {
			return err
		}
		if err := b.importImages(ctx, root, names, previous.Kubernetes, previous.Etcd); err != nil {
			return err
		}
		return os.Rename(store, filepath.Join(dir, "containerd"))
	})
}

// addJobPause leaves an image for importImages, which takes the place of the current release's pause.
func (b *builder) addJobPause(ctx context.Context, root string, current artifacts) error {
	names, err := imageNames(ctx, current.Kubernetes)
	if err != nil {
		return err
	}
	program := filepath.Join(root, "images", "jobpause")
	if err := buildStatic(ctx, filepath.Join(b.repository, "test"), "./lab/cmd/jobpause", program); err != nil {
		return err
	}
	archive, err := image(names["pause"], []string{program})
	return errors.Join(err, writeFile(program+".tar", archive, 0o644))
}

// installed returns what the lab's clusters are made of.
func (r record) installed() artifacts {
	if r.Previous != nil {
		return *r.Previous
	}
	return r.Built
}

// base returns the directory that the host's disk is made from. The spare hosts of Kubeadm have the current release,
// so that they can join once the cluster has been upgraded.
func (h *Host) base() string {
	if slices.Contains([]string{"cp4", "cp5"}, h.Name) {
		return h.lab.record.Built.Host
	}
	return h.lab.record.installed().Host
}

// Is reports whether the lab is as the profile describes it. [Lab.Profile] does not tell the releases apart.
func (l *Lab) Is(profile Profile) bool {
	return l.Profile() == profile.current() && (l.record.Previous == nil) == (profile == profile.current())
}

// ForVersion returns the lab as one that boots hosts with that version of Kubernetes.
func (l *Lab) ForVersion(version string) *Lab {
	other := *l
	if version != l.record.Version {
		other.record.Previous = nil
	}
	return &other
}

// Release is the programs of one release of Kubernetes, and of the etcd that goes with it.
type Release struct {
	// Version is that of Kubernetes, such as "v1.34.3".
	Version string
	// Kubernetes and Etcd are directories of programs.
	Kubernetes, Etcd string
}

// CurrentRelease returns what a profile of the previous release can be upgraded to.
func (l *Lab) CurrentRelease(ctx context.Context) (Release, error) {
	version, err := kubeadmVersion(ctx, l.record.Built.Kubernetes)
	return Release{Version: version, Kubernetes: l.record.Built.Kubernetes, Etcd: l.record.Built.Etcd}, err
}

// MarkUpgraded records that the lab's cluster now has the current release, which makes it a lab of that profile.
func (l *Lab) MarkUpgraded(ctx context.Context) error {
	release, err := l.CurrentRelease(ctx)
	if err != nil {
		return err
	}
	l.record.Previous = nil
	l.record.Version = release.Version
	return l.save()
}

// BreakImage makes an image on the host one that exits at once, and returns a function that mends it.
func (h *Host) BreakImage(ctx context.Context, name string) (mend func() error, err error) {
	const saved = "localhost/unbroken:lab"
	tag := func(from, to string) error {
		_, err := h.Exec(ctx, "ctr", "--namespace", "k8s.io", "images", "tag", "--force", from, to)
		return err
	}
	component, _, _ := strings.Cut(filepath.Base(name), ":")
	script := tarEntry{"usr/local/bin/" + component, []byte("#!/bin/sh\necho 'this image is broken' >&2\nexit 1\n")}
	archive, err := h.lab.debianImage(ctx, name, imageConfig{}, []tarEntry{script})
	if err != nil {
		return nil, err
	}
	if err := tag(name, saved); err != nil {
		return nil, err
	}
	return func() error { return tag(saved, name) }, h.importArchive(ctx, archive)
}
