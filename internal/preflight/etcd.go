package preflight

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Etcd checks the hosts that join an external etcd, and returns their client URLs.
func (c *Check) Etcd(ctx context.Context) (clientURLs []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	for _, t := range c.readable(c.Intent.Staying) {
		if service := c.Clients.Facts(t.Name).Etcd; service != nil && c.Intent.To > 1 {
			if forced, _ := strconv.ParseBool(service.Env.Get("ETCD_FORCE_NEW_CLUSTER")); forced {
				c.fail("force-new-cluster", t.Name, "Delete that line; no restart is needed.", "%s sets ETCD_FORCE_NEW_CLUSTER, so its next restart would throw the other members out", service.EnvFile)
			}
		}
	}
	clientURLs = make([]string, len(c.Intent.Joining))
	earlierNotes := len(c.Intent.Notes)
	var all sync.WaitGroup
	for i := range c.Intent.Joining {
		all.Go(func() { clientURLs[i] = c.checkNewMember(ctx, &c.Intent.Joining[i]) })
	}
	all.Wait()
	slices.Sort(c.Intent.Notes[earlierNotes:])
	c.checkEtcdOverrides()
	for _, t := range c.Intent.Leaving {
		if err := c.noteLeavingMember(ctx, t); err != nil {
			c.fail("ssh", t.Name, "Run it again.", "could not inspect the hosts: %v", err)
		}
	}
	return clientURLs, c.verdict()
}

func (c *Check) checkNewMember(ctx context.Context, t *plan.Target) (clientURL string) {
	kit, peer, err := c.MemberTemplate(ctx, *t)
	if err != nil {
		hint := "Mend that, or add the member by hand."
		if errors.Is(err, etcdservice.ErrNoCAKey) {
			hint = "KubeKey v4 keeps it only in its work folder, on the machine that ran kk. Name that folder with --etcd-ca-dir."
		}
		c.fail("layout", t.Name, hint, "%v", err)
		return ""
	}
	c.noteNewMember(*t, kit, peer)
	service := kit.Service
	listens := slices.Concat(service.PeerURLs(), service.ClientURLs())
	t.PeerURLs, t.Address = service.PeerURLs(), hostOf(hostPorts(service.PeerURLs())[0])
	leftovers := slices.Concat(service.DataDirs(), service.OwnFiles())
	found, err := inspect(ctx, c.ssh(*t), append(ask("holds", leftovers...), "ports", "user="+kit.User)...)
	if err != nil {
		c.fail("ssh", t.Name, "Run it again.", "could not inspect the host: %v", err)
		return ""
	}
	c.checkLeftovers(t, found, leftovers)
	for _, address := range hostPorts(listens) {
		c.checkPorts(*t, found, portOf(address))
	}
	if kit.User != "" && found.one("user="+kit.User) == "" {
		c.fail("user", t.Name, "Create that user there.", "it has no user %s, who runs etcd on %s", kit.User, peer.Name)
	}
	for file, content := range kit.Trusted { // Another role of the host may rest on what is there.
		if there, err := c.ssh(*t).ReadFile(ctx, file); err == nil && !bytes.Equal(bytes.TrimSpace(there), bytes.TrimSpace(content)) {
			if t.Leftovers = append(t.Leftovers, file); !c.SetAside {
				c.fail("leftovers", t.Name, "If it is of no use, add --set-aside-leftovers.", "%s is the CA of another etcd", file)
			}
		}
	}
	c.checkPeering(ctx, *t, service.PeerURLs())
	for _, node := range c.Snapshot.Nodes {
		for _, from := range c.readable([]plan.Target{plan.Bind(c.Snapshot, node.Name)}) {
			c.checkRoute(ctx, t.Name, from, hostPorts(service.ClientURLs())[0], false)
		}
	}
	c.checkClock(ctx, *t, peer)
	return service.ClientURLs()[0]
}

// MemberTemplate learns from a running member what a new one on the target needs, and returns that member too.
func (c *Check) MemberTemplate(ctx context.Context, t plan.Target) (*etcdservice.MemberTemplate, plan.Target, error) {
	peer, err := c.model(ctx, t)
	if err != nil {
		return nil, peer, err
	}
	facts := c.Clients.Facts(peer.Name)
	likeness := etcdservice.HostMapping{PeerNames: []string{peer.Host, facts.Hostname}, Name: t.Host, Addresses: map[string]string{}}
	for _, seat := range c.Snapshot.Membership().Members {
		likeness.Taken = append(likeness.Taken, seat.Name)
	}
	found, err := inspect(ctx, c.ssh(t), ask("source", facts.Etcd.Addresses()...)...)
	if err != nil {
		return nil, peer, err
	}
	for _, address := range facts.Etcd.Addresses() {
		// Its counterpart is the address from which the new host reaches it, as etcd will see.
		if likeness.Addresses[address] = found.one("source=" + address); !isIP(address) {
			likeness.Addresses[address] = c.Clients.Facts(t.Name).Hostname
		}
	}
	kit, err := etcdservice.NewMemberTemplate(ctx, c.ssh(peer), facts.Etcd, likeness, c.keySearch())
	return kit, peer, err
}

func isIP(address string) bool { _, err := netip.ParseAddr(address); return err == nil }

// model picks a running member whose program can run on the target, or any if a program is given.
func (c *Check) model(ctx context.Context, t plan.Target) (plan.Target, error) {
	own, err := inspect(ctx, c.ssh(t), "arch")
	if err == nil && c.EtcdBinary != "" {
		err = runsOn(c.EtcdBinary, own.one("arch"))
	}
	if err != nil || c.Clients.Facts(t.Name) == nil {
		return t, errors.Join(err, fmt.Errorf("cannot set etcd up on %s", t.Name))
	}
	err = errors.New("no running member has an etcd.service that can be read over SSH")
	for _, peer := range c.readable(c.Intent.Staying, c.Intent.Leaving) {
		if service := c.Clients.Facts(peer.Name).Etcd; service == nil || !service.Active {
			continue
		}
		if other, _ := inspect(ctx, c.ssh(peer), "arch"); c.EtcdBinary != "" || other.one("arch") == own.one("arch") {
			return peer, nil
		}
		err = fmt.Errorf("no member runs on %s, as %s does; give a program for it with --etcd-binary", own.one("arch"), t.Name)
	}
	return t, err
}

func runsOn(binary, arch string) error {
	file, err := elf.Open(binary)
	if err != nil {
		return fmt.Errorf("--etcd-binary is no Linux program: %w", err)
	}
	defer func() { _ = file.Close() }()
	machines := map[string]elf.Machine{"x86_64": elf.EM_X86_64, "aarch64": elf.EM_AARCH64, "ppc64le": elf.EM_PPC64, "s390x": elf.EM_S390}
	if want, known := machines[arch]; known && file.Machine != want {
		return fmt.Errorf("--etcd-binary is built for %s, and the host is %s", file.Machine, arch)
	}
	return nil
}
