package inspect

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"net/netip"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// MemberTemplate learns from a running member what a new one on the target needs, and returns that member too.
func (in Inspector) MemberTemplate(
	ctx context.Context, t plan.Target,
) (*etcdservice.MemberTemplate, plan.Target, error) {
	peer, err := in.model(ctx, t)
	if err != nil {
		return nil, peer, err
	}
	facts := in.Clients.Facts(peer.Name)
	mapping := etcdservice.HostMapping{
		PeerNames: []string{peer.Host, facts.Hostname}, Name: t.Host, Addresses: map[string]string{},
	}
	// A host that no file describes goes by its address, which must not end up in the names of a member or its files.
	if isIP(peer.Host) {
		mapping.PeerNames = []string{facts.Hostname}
	}
	listed, _ := in.Clients.Hosts.Inventory.Host(t.Host)
	if listed.Unlisted && in.Clients.Facts(t.Name) != nil {
		mapping.Name = in.Clients.Facts(t.Name).Hostname
	}
	for _, member := range in.Snapshot.Membership().Members {
		mapping.Taken = append(mapping.Taken, member.Name)
	}
	found, err := Ask(ctx, in.SSH(t), Questions("source", facts.Etcd.Addresses()...)...)
	if err != nil {
		return nil, peer, err
	}
	for _, address := range facts.Etcd.Addresses() {
		// Its counterpart is the address from which the new host reaches it, as etcd will see.
		mapping.Addresses[address] = found.One("source=" + address)
		if !isIP(address) {
			mapping.Addresses[address] = in.Clients.Facts(t.Name).Hostname
		}
	}
	template, err := etcdservice.NewMemberTemplate(ctx, in.SSH(peer), facts.Etcd, mapping, in.keySearch())
	return template, peer, err
}

func isIP(address string) bool { _, err := netip.ParseAddr(address); return err == nil }

// model picks a running member whose binary can run on the target, or any if a binary is given.
func (in Inspector) model(ctx context.Context, t plan.Target) (plan.Target, error) {
	own, err := Ask(ctx, in.SSH(t), "arch")
	if err == nil && in.EtcdBinary != "" {
		err = runsOn(in.EtcdBinary, own.One("arch"))
	}
	if err != nil || in.Clients.Facts(t.Name) == nil {
		return t, errors.Join(err, fmt.Errorf("cannot set etcd up on %s", t.Name))
	}
	err = errors.New("no running member has an etcd.service that can be read over SSH")
	for _, peer := range in.Readable(in.Targets.Staying, in.Targets.Leaving) {
		service := in.Clients.Facts(peer.Name).Etcd
		if service == nil || !service.Active {
			continue
		}
		other, _ := Ask(ctx, in.SSH(peer), "arch")
		if in.EtcdBinary != "" || other.One("arch") == own.One("arch") {
			return peer, nil
		}
		err = fmt.Errorf("no member runs on %s, as %s does; give a binary for it with --etcd-binary", own.One("arch"),
			t.Name)
	}
	return t, err
}

func runsOn(binary, arch string) error {
	file, err := elf.Open(binary)
	if err != nil {
		return fmt.Errorf("--etcd-binary is not a Linux binary: %w", err)
	}
	defer func() { _ = file.Close() }()
	machines := map[string]elf.Machine{
		"x86_64": elf.EM_X86_64, "aarch64": elf.EM_AARCH64, "ppc64le": elf.EM_PPC64, "s390x": elf.EM_S390,
	}
	want, known := machines[arch]
	if known && file.Machine != want {
		return fmt.Errorf("--etcd-binary is built for %s, and the host is %s", file.Machine, arch)
	}
	return nil
}

func (in Inspector) keySearch() etcdservice.KeySearch {
	search := etcdservice.KeySearch{Dirs: in.CADirs}
	for _, h := range in.Snapshot.Hosts {
		if h.SSH.OK() {
			search.Hosts = append(search.Hosts, in.Clients.Hosts.SSH(h.InventoryName))
		}
	}
	return search
}

// Members returns those of the targets whose hosts answered, and have an etcd.service.
func (in Inspector) Members(targets ...plan.Target) []etcdservice.Member {
	var members []etcdservice.Member
	for _, t := range targets {
		facts := in.Clients.Facts(t.Name)
		if facts != nil && facts.Etcd != nil {
			host := host.Verified{Host: in.SSH(t), MachineID: t.MachineID}
			members = append(members, etcdservice.Member{Service: facts.Etcd, Host: host})
		}
	}
	return members
}
