package vip

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed" // For the script.
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

//go:embed manager.sh
var managerScript string

// releasedDir holds the manifest of a manager that is kept stopped.
const releasedDir = "/var/lib/kubectl-cp/vip-released.v1"

// Host is a machine that has, or is to have, the manager of a virtual IP.
type Host struct {
	// Name is the one that it has in the Snapshot, and Address is where its peers reach it.
	Name, Address string
	Facts         *hostfacts.Facts
	SSH           host.Verified
}

// identity leaves out the addresses that the host has only for the moment.
func (h Host) identity() nodetemplate.Host {
	var virtual []string
	for _, i := range instancesOf(h.Facts) {
		virtual = append(virtual, i.addresses()...)
	}
	identity := nodetemplate.Host{Name: h.Name, Address: h.Address}
	for _, address := range h.Facts.Addresses {
		if !slices.Contains(virtual, address) {
			identity.Addresses = append(identity.Addresses, address)
		}
	}
	return identity
}

// Manager is keepalived or kube-vip on one host.
type Manager struct {
	vip    *cluster.VirtualIP
	host   Host
	runsAs cluster.RunsAs
	// manifest is the file name of its static pod, if it is one.
	manifest string
}

// On returns the manager on a host, which need not have one.
func On(v *cluster.VirtualIP, h Host) Manager {
	m := Manager{vip: v, host: h, runsAs: cluster.AsService}
	if v.Manager == cluster.KubeVIP {
		m.runsAs = cluster.AsDaemonSet
	}
	file, _ := manifestOf(h.Facts, v.Manager)
	if file != "" {
		m.runsAs = cluster.AsStaticPod
		m.manifest = path.Base(file)
	}
	return m
}

func (m Manager) run(ctx context.Context, input string, call ...string) error {
	args := []string{m.vip.Address, strconv.Itoa(m.vip.Port), m.vip.Manager, string(m.runsAs), m.manifest}
	command := host.Command{Script: managerScript, Args: append(args, call...), Stdin: strings.NewReader(input)}
	_, err := m.host.SSH.Change(ctx, command)
	return err
}

// Release stops the manager until [Manager.Resume]. If the host has the address, its connections are closed between
// requests first, and the manager is started again unless another host takes over.
func (m Manager) Release(ctx context.Context) error { return m.run(ctx, "", "release") }

// Resume undoes [Manager.Release], and leaves the address where it is. If keepalived would take it from one of the
// peers, it is started with a lower priority than its file has. That priority is returned, and otherwise 0.
func (m Manager) Resume(ctx context.Context, peers []Host) (lowered int, err error) {
	own, file := instanceFor(m.vip, m.host.Facts)
	if m.vip.Manager != cluster.Keepalived || file == "" || m.host.Facts.VIP.KeepalivedRunning {
		return 0, m.run(ctx, "", "resume")
	}
	text, err := m.host.SSH.ReadFile(ctx, file)
	if err != nil {
		return 0, err
	}
	limits := lowestPriorities(peers)
	if limits[own.group()] < own.priority() {
		lowered = limits[own.group()]
	}
	standby := parseConfig(string(text)).asStandby(limits).text
	return lowered, m.run(ctx, standby, "resume", file, checksum(standby))
}

// lowestPriorities returns the priorities that pre-empt none of the hosts on which keepalived runs.
func lowestPriorities(hosts []Host) priorities {
	// With 255 a host claims to own the address, and takes it whatever the others' priorities are.
	const highestStandby = 254
	lowest := priorities{}
	for _, h := range hosts {
		for _, i := range instancesOf(h.Facts) {
			limit, seen := lowest[i.group()]
			if !seen {
				limit = highestStandby
			}
			if h.Facts.VIP.KeepalivedRunning && i.priority() > 0 {
				lowest[i.group()] = min(limit, i.priority())
			}
		}
	}
	return lowest
}

// Remove stops and disables keepalived on a host that has left, and the HAProxy that reads proxyFile,
// unless that is empty. A host that stays a worker still has HAProxy's static pod after its reset.
func (m Manager) Remove(ctx context.Context, proxyFile string) error {
	call := []string{"remove"}
	_, file := instanceFor(m.vip, m.host.Facts)
	if m.runsAs == cluster.AsService && file != "" {
		call = append(call, cluster.Keepalived)
	}
	if proxyFile != "" && m.vip.Proxied {
		call = append(call, cmp.Or(proxyManifest(m.host.Facts, proxyFile), "haproxy"))
	}
	return m.run(ctx, "", call...)
}

// AddPeer lists another host among keepalived's unicast peers, if it has such a list.
func (m Manager) AddPeer(ctx context.Context, peer Host) error {
	return m.reconfigure(ctx, func(c config) config { return c.withPeer(peer.identity().Counterpart) })
}

// RemovePeer takes a host's addresses out of keepalived's unicast peers.
func (m Manager) RemovePeer(ctx context.Context, addresses []string) error {
	return m.reconfigure(ctx, func(c config) config { return c.withoutPeers(addresses) })
}

// reconfigure reloads keepalived if the edit changes a file. A holder keeps its addresses through a reload.
func (m Manager) reconfigure(ctx context.Context, change func(config) config) error {
	for _, file := range slices.Sorted(maps.Keys(m.host.Facts.VIP.KeepalivedFiles)) {
		content, err := m.host.SSH.ReadFile(ctx, file)
		if err != nil {
			return err
		}
		from := string(content)
		to := change(parseConfig(from)).text
		if to == from {
			continue
		}
		if err := m.run(ctx, to, "reconfigure", file, checksum(from), checksum(to)); err != nil {
			return err
		}
	}
	return nil
}

func checksum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
