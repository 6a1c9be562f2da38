package inspect

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Digest identifies a file's content.
func Digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// Component is where one component on one host has its flags.
type Component struct {
	// File is its manifest, or the environment file of a service.
	File string
	// Pod is nil for a service, and Service for a static pod.
	Pod     *corev1.Pod
	Service *etcdservice.Service
}

// Component returns a component as the latest observation has read it.
func (in Inspector) Component(t plan.Target, name string) (Component, error) {
	facts := in.Clients.Facts(t.Name)
	switch {
	case facts == nil:
		return Component{}, errors.New("the host cannot be read over SSH")
	case facts.StaticPod(name) != nil:
		file := name + ".yaml"
		if facts.Manifests[file] == "" {
			file = name + ".yml"
		}
		return Component{File: path.Join(hostfacts.ManifestDir, file), Pod: facts.StaticPod(name)}, nil
	case name == kube.Etcd && facts.Etcd != nil:
		return Component{File: facts.Etcd.EnvFile, Service: facts.Etcd}, nil
	}
	return Component{}, fmt.Errorf("it has no manifest or service for %s that can be read", name)
}

// Variable returns the environment variable that stands for a flag of etcd.
func Variable(flag string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Values returns every value that a flag has.
func (c Component) Values(flag string) []string {
	if c.Pod != nil {
		return kubeadm.FlagValues(c.Pod, flag)
	}
	value := c.Service.Env.Get(Variable(flag))
	if value == "" {
		return nil
	}
	return []string{value}
}

// Edit returns the text of the component's file with the change. A text that has it is returned as it is.
func (c Component) Edit(text string, change cluster.ComponentChange) (string, error) {
	if c.Pod != nil {
		return kubeadm.EditManifest(text, change)
	}
	original := etcdservice.ParseEnv(text)
	env := original
	for _, flag := range change.Flags {
		name := Variable(flag.Name)
		if len(flag.Values) == 0 {
			env = env.Without(name)
		} else {
			env = env.With(name, flag.Values[0])
		}
	}
	if env.String() == original.String() {
		return text, nil
	}
	return env.String(), nil
}

// TrialSettings returns how the target tries a change, less the files that come with it. It reports whether the
// component's own file would change.
func (in Inspector) TrialSettings(
	ctx context.Context, t plan.Target, change cluster.ComponentChange,
) (kubeadm.TrialSettings, bool, error) {
	var settings kubeadm.TrialSettings
	component, err := in.Component(t, change.Component)
	if err != nil {
		return settings, false, err
	}
	old, err := in.SSH(t).ReadFile(ctx, component.File)
	if err != nil {
		return settings, false, err
	}
	edited, err := component.Edit(string(old), change)
	if err != nil {
		return settings, false, fmt.Errorf("%s: %w", component.File, err)
	}
	settings.Files = []kubeadm.TrialFile{{Path: component.File, Content: []byte(edited)}}
	if component.Pod != nil {
		settings.Process = kubeadm.ProcessOf(change.Component, component.Pod)
		settings.Check = kubeadm.CheckOf(change.Component, component.Pod)
		return settings, edited != string(old), nil
	}
	settings.Process = kubeadm.Process{Program: "etcd.service"}
	_, cert, key := component.Service.ClientFiles()
	url := slices.Concat(component.Service.ClientURLs(), []string{"https://127.0.0.1:2379"})[0]
	settings.Check = kubeadm.Check{URL: url + "/health", CertFile: cert, KeyFile: key}
	for _, flag := range change.Flags {
		settings.Variables = append(settings.Variables, Variable(flag.Name))
	}
	return settings, edited != string(old), nil
}
