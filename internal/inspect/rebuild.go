package inspect

import (
	"context"
	"errors"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
)

// NodeRebuild returns how a fresh host becomes the control-plane host whose files a backup holds.
func (in Inspector) NodeRebuild(t plan.Target, spec *restore.Spec, m *backup.Manifest) (kubeadm.Rebuild, error) {
	facts, old := in.Clients.Facts(t.Name), m.ControlPlane()
	if !slices.Contains(facts.Addresses, t.Address) {
		return kubeadm.Rebuild{}, errors.New("cannot tell which of its addresses to use; give it by that address")
	}
	rebuild := kubeadm.Rebuild{
		From:                 nodetemplate.Host{Name: old.Name, Address: old.Address},
		To:                   nodetemplate.Host{Name: t.Name, Address: t.Address, Addresses: facts.Addresses},
		Files:                map[string]nodetemplate.File{},
		Links:                old.Links,
		CertificatesDir:      old.CertificatesDir,
		ClusterConfiguration: m.Cluster.ClusterConfiguration,
	}
	for _, file := range old.Files {
		rebuild.Files[file.Path] = nodetemplate.File{
			Content: file.Content, Mode: file.Mode, UID: file.UID, GID: file.GID,
		}
	}
	for _, gone := range spec.LeavingNodes() {
		rebuild.Gone = append(rebuild.Gone, gone.Name, gone.Address)
	}
	return rebuild, rebuild.Check()
}

// MemberRebuild is [Inspector.MemberTemplate] for an external member whose files a backup holds.
func (in Inspector) MemberRebuild(
	ctx context.Context, t plan.Target, m *backup.Manifest,
) (*etcdservice.MemberTemplate, error) {
	old := m.EtcdHost()
	if old == nil {
		return nil, errors.New("the backup has the files of no etcd host, since it was taken without SSH")
	}
	files := map[string][]byte{}
	for _, file := range old.Files {
		files[file.Path] = file.Content
	}
	mapping := etcdservice.HostMapping{PeerNames: []string{old.Name}, Name: t.Name, Addresses: map[string]string{}}
	model := etcdservice.Service{Env: etcdservice.ParseEnv(string(files[old.EtcdEnvFile]))}
	onto := nodetemplate.Host{Address: t.Address, Addresses: in.Clients.Facts(t.Name).Addresses}
	for _, address := range model.Addresses() {
		mapping.Addresses[address] = t.Address
		if address != old.Address && onto.Counterpart(address) != "" {
			mapping.Addresses[address] = onto.Counterpart(address)
		}
	}
	template, err := etcdservice.TemplateFromFiles(ctx, files, old.EtcdEnvFile, in.SSH(t), mapping, in.keySearch())
	if err != nil {
		return nil, err
	}
	found, err := Ask(ctx, in.SSH(t), "arch", "exists="+template.Binary)
	switch {
	case err != nil:
		return nil, err
	case in.EtcdBinary != "":
		return template, runsOn(in.EtcdBinary, found.One("arch"))
	case found.One("exists="+template.Binary) == "":
		return nil, errors.New("it has no " + template.Binary + "; give etcd " + m.Etcd.Version + " with --etcd-binary")
	}
	return template, nil
}
