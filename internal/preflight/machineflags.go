package preflight

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// machineFlags is a request on a KubeadmControlPlane.
type machineFlags struct {
	FlagRequest
	config *capi.Config
	// present is what kubeadm makes of the configuration now.
	present *kubeadm.ManifestConfig
}

// MachineFlags is [Flags] for a KubeadmControlPlane. It returns the write that has the controller make the change.
func MachineFlags(ctx context.Context, in inspect.Inspector, request FlagRequest) (*plan.ConfigChange, error) {
	config, err := in.Clients.Cluster.ReadConfig(ctx)
	if err != nil {
		return nil, err
	}
	m := machineFlags{FlagRequest: request, config: config}
	m.present, err = kubeadm.ParseManifestConfig(config.ClusterConfiguration)
	if err != nil {
		return nil, err
	}
	write := &plan.ConfigChange{Digests: map[string]string{}}
	differences, err := m.compareFiles(ctx, write)
	for _, component := range maint.Components() {
		if err == nil {
			var more []string
			more, err = m.addChange(ctx, write, component)
			differences = append(differences, more...)
		}
	}
	if err != nil {
		return nil, err
	}
	text, err := kubeadm.EditClusterConfiguration(config.ClusterConfiguration, kubeadm.ArgsStyle(config.ArgsAsList),
		write.Changes)
	switch {
	case err != nil:
		return nil, plan.Refuse("", "the KubeadmControlPlane cannot take the change: %v", err)
	case text == config.ClusterConfiguration && len(write.Digests) == 0:
		return nil, plan.NothingToDo("the KubeadmControlPlane already has that")
	case len(differences) == 0:
		differences = []string{"the flags and the mounts that they need"}
	}
	write.Difference = strings.Join(differences, ", ")
	if config.Owner != "" {
		return nil, plan.Refuse("Make the change there, in kubeadmConfigSpec: "+write.Difference+".",
			"%s owns the KubeadmControlPlane's kubeadmConfigSpec, and would put it back", config.Owner)
	}
	return write, m.checkEncryption(ctx, in)
}

func (m machineFlags) compareFiles(ctx context.Context, write *plan.ConfigChange) (differences []string, err error) {
	for _, file := range slices.Sorted(maps.Keys(m.Files)) {
		if len(m.usersOf(file)) == 0 {
			return nil, refuseUnnamedFile(file)
		}
		if slices.Contains(m.present.Values(kube.APIServer, signingKeyFlag), file) {
			return nil, maint.CheckFlag(kube.APIServer, cluster.Flag{Name: signingKeyFlag}, nil)
		}
		content, exists, _ := m.config.File(ctx, file) // One that cannot be compared is replaced.
		if !bytes.Equal(content, m.Files[file]) {
			write.Digests[file] = inspect.Digest(m.Files[file])
			differences = append(differences, fileDifference(file, exists))
		}
	}
	return differences, nil
}

func (m machineFlags) usersOf(file string) []string {
	return m.usersAmong(func(component string) bool {
		return slices.Contains(namedPaths(m.changeOf(component)), file) || m.present.Names(component, file)
	})
}

func (m machineFlags) addChange(
	ctx context.Context, write *plan.ConfigChange, component string,
) (differences []string, err error) {
	change := m.changeOf(component)
	if component == kube.Etcd && m.present.Etcd.External != nil && change.Flags != nil {
		return nil, plan.Refuse("Reach its hosts with -i FILE.", "Cluster API does not manage this cluster's etcd")
	}
	for _, flag := range change.Flags {
		present := m.present.Values(component, flag.Name)
		err := maint.CheckFlag(component, flag, [][]string{present})
		if err != nil {
			return nil, err
		}
		if !slices.Equal(present, flag.Values) {
			differences = append(differences, maint.Difference(flag, present)+" for "+component)
		}
	}
	files := plan.Filter(namedPaths(change), func(file string) bool {
		_, listed, _ := m.config.File(ctx, file) // Only its content can fail to be read.
		return listed
	})
	for file := range m.Files {
		if slices.Contains(m.usersOf(file), component) {
			files = append(files, file)
		}
	}
	change = withMounts(change, files)
	if len(change.Flags)+len(change.Mounts) > 0 {
		write.Changes = append(write.Changes, change)
	}
	return differences, nil
}

func (m machineFlags) checkEncryption(ctx context.Context, in inspect.Inspector) error {
	before := m.present.Values(kube.APIServer, encryptionFlag)
	after := before
	for _, flag := range m.changeOf(kube.APIServer).Flags {
		if flag.Name == encryptionFlag {
			after = flag.Values
		}
	}
	if slices.Equal(before, after) && (len(after) == 0 || m.Files[after[0]] == nil) {
		return nil
	}
	old, err := m.encryptionFile(ctx, before, nil)
	if err != nil {
		return err
	}
	next, err := m.encryptionFile(ctx, after, m.Files)
	if err != nil {
		return err
	}
	// Even an only Machine runs beside its replacement for a while.
	const name = "an old Machine"
	flag := func(name string) []string { return m.present.Values(kube.APIServer, name) }
	return storageOf(in, flag).checkEncryption(ctx, []encryptionChange{{name, old, next}, {name, old, next}})
}

func (m machineFlags) encryptionFile(ctx context.Context, values []string, given map[string][]byte) ([]byte, error) {
	if len(values) == 0 {
		return nil, nil
	}
	if given[values[0]] != nil {
		return given[values[0]], nil
	}
	content, listed, err := m.config.File(ctx, values[0])
	if err == nil && !listed {
		err = plan.Refuse("Add it to the KubeadmControlPlane's files.",
			"the encryption file %s is not among the Machines' files, so its keys cannot be compared", values[0])
	}
	return content, err
}
