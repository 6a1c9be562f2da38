package nodelocal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// Inspection is what a change means for one node.
type Inspection struct {
	Edits    []Edit
	Problems []Problem
	// HasProxy is true if the node reaches the API through a proxy of its own.
	HasProxy bool
}

// Edit is a change to one of a node's files.
type Edit struct {
	// Description names the file, and how it is put into effect.
	Description string
	// added are the apiservers that the node has not used before.
	added Servers
	apply func(context.Context) error
}

// Problem is something that should change on a node, and that we cannot change.
type Problem struct {
	Fact, Hint string
	// DependsOn names a removed node without which this one would lose the API. It is empty if there is none.
	DependsOn string
}

// Inspect reads the node, and changes nothing.
func (n Node) Inspect(ctx context.Context, c Change) (Inspection, error) {
	s, err := n.read(ctx, c)
	if err != nil {
		return Inspection{}, err
	}
	in := &inspector{Node: n, settings: s, change: c, self: slices.Concat(c.Serving, c.Removed).at(n.Name)}
	if n.Role == Leaving { // Its own apiserver serves it for as long as it needs one.
		in.change.Removed = slices.DeleteFunc(slices.Clone(c.Removed), func(s Server) bool { return s.Name == n.Name })
	}
	if !c.OnlyProxies {
		in.inspectHostsFile()
		in.inspectKubeconfigs()
		in.inspectResolution()
	}
	err = in.inspectProxies(ctx)
	return in.result, err
}

type inspector struct {
	Node
	settings *settings
	change   Change
	// self is nil for a worker.
	self   *Server
	result Inspection
	// rewritten holds the names whose entries in /etc/hosts are to change.
	rewritten []string
}

// isRemoved reports whether a name or an address stops leading to an apiserver, as seen from this node.
func (in *inspector) isRemoved(host string) bool {
	return in.change.Removed.at(host) != nil || in.Role == Demoted && isLoopback(host)
}

func (in *inspector) inspectHostsFile() {
	kubeletHost, _ := splitURL(in.settings.kubeletServer())
	known := slices.Concat(in.change.Serving, in.change.Removed)
	for _, name := range []string{hostOf(in.change.Endpoint), kubeletHost, in.change.KubeProxyHost} {
		// The entry for a host's own name must go on meaning that host.
		if isLoopback(name) || known.at(name) != nil || slices.Contains(in.rewritten, name) {
			continue
		}
		listed := kubeadm.HostsAddresses(in.settings.hosts, name)
		namesRemoved := slices.ContainsFunc(listed, in.isRemoved)
		// KubeKey's entry stands for the whole control plane. A user's own is left alone while it works.
		fromKubeKey := strings.Contains(in.settings.hosts, "# kubekey ") && known.at(listed...) != nil
		if namesRemoved || fromKubeKey && in.Role != Leaving {
			in.rewriteHostsEntry(name, listed)
		}
	}
}

func (in *inspector) rewriteHostsEntry(name string, listed []string) {
	addresses := slices.DeleteFunc(slices.Clone(listed), in.isRemoved)
	var added Servers
	for _, server := range in.change.Serving {
		if isIP(server.Address) && !slices.ContainsFunc(addresses, server.isAt) {
			addresses = append(addresses, server.Address)
			added = append(added, server)
		}
	}
	if len(addresses) == 0 || slices.Equal(addresses, listed) {
		return
	}
	in.rewritten = append(in.rewritten, name)
	update := kubeadm.HostsUpdate{
		Name:         name,
		Addresses:    addresses,
		KubeKeyBlock: strings.Contains(in.settings.hosts, kubeadm.KubeKeyMarker),
		Root:         in.Root,
	}
	in.result.Edits = append(in.result.Edits, Edit{
		Description: "the entry for " + name + " in /etc/hosts is rewritten",
		added:       added,
		apply:       func(ctx context.Context) error { return update.Apply(ctx, in.Host) },
	})
}

func (in *inspector) inspectKubeconfigs() {
	for _, file := range slices.Sorted(maps.Keys(in.settings.servers)) {
		// The other files go with the control plane.
		if file != kubeletKubeconfig && (in.Role == Leaving || in.Role == Demoted) {
			continue
		}
		for _, old := range in.settings.servers[file] {
			name, _ := splitURL(old)
			if in.isRemoved(name) {
				in.repointKubeconfig(file, old)
			}
		}
	}
}

func (in *inspector) repointKubeconfig(file, old string) {
	description := file + " gets another server"
	if file == kubeletKubeconfig {
		description += ", and the kubelet is restarted"
	}
	hostPort := in.replacementServer()
	edit := Edit{Description: description}
	server := in.change.Serving.at(hostOf(hostPort))
	if server != nil {
		edit.added = Servers{*server}
	}
	edit.apply = func(ctx context.Context) error { return in.setServer(ctx, file, old, "https://"+hostPort) }
	in.result.Edits = append(in.result.Edits, edit)
}

// replacementServer prefers the node's own apiserver, and then the cluster's endpoint if that works from here.
func (in *inspector) replacementServer() string {
	if in.self != nil && in.Role != Demoted {
		return in.self.hostPort()
	}
	endpoint := in.change.endpointAfter()
	works := func(address string) bool { return !in.isRemoved(address) && !isLoopback(address) }
	name := hostOf(endpoint)
	if slices.Contains(in.rewritten, name) || slices.ContainsFunc(in.settings.resolve(name), works) {
		return endpoint
	}
	return in.change.Serving[0].hostPort()
}

// inspectResolution finds the names that lead only to removed nodes, and that no edit corrects.
func (in *inspector) inspectResolution() {
	dependsOn := func(name string, addresses []string) *Server {
		if in.isRemoved(name) || slices.Contains(in.rewritten, name) {
			return nil
		}
		return in.change.onlyRemoved(addresses)
	}
	kubeletHost, _ := splitURL(in.settings.kubeletServer())
	removed := dependsOn(kubeletHost, in.settings.resolve(kubeletHost))
	if removed != nil {
		in.result.Problems = append(in.result.Problems, Problem{
			Fact:      "the kubelet's server " + in.settings.kubeletServer() + " leads only to " + removed.Name,
			Hint:      "Point that name in DNS at a load balancer, or at nodes that stay.",
			DependsOn: removed.Name,
		})
		return
	}
	removed = dependsOn(in.change.KubeProxyHost, in.kubeProxyAddresses())
	if removed != nil {
		in.result.Problems = append(in.result.Problems, Problem{
			Fact:      "kube-proxy's server " + in.change.KubeProxyHost + " leads only to " + removed.Name,
			Hint:      "Point that name at nodes that stay, and then delete the kube-proxy pods there.",
			DependsOn: removed.Name,
		})
	}
}

func (in *inspector) kubeProxyAddresses() []string {
	if in.settings.kubeProxyHosts == "" {
		return nil
	}
	listed := kubeadm.HostsAddresses(in.settings.kubeProxyHosts, in.change.KubeProxyHost)
	if len(listed) > 0 {
		return listed
	}
	return in.settings.resolve(in.change.KubeProxyHost)
}

func (in *inspector) inspectProxies(ctx context.Context) error {
	kubeletHost, _ := splitURL(in.settings.kubeletServer())
	inUse := slices.Concat(in.settings.resolve(kubeletHost), in.kubeProxyAddresses())
	if !slices.ContainsFunc(inUse, isLoopback) || in.BalancerOwnsProxy || in.Role == Leaving {
		return nil
	}
	for _, config := range in.settings.proxies {
		if len(config.apiUpstreams(in.change)) == 0 {
			continue
		}
		p := proxy.Proxy{Host: verifiedRunner{in.Host}, Program: config.program, File: config.file}
		notRunning := proxy.Proxy{Host: in.Host, Program: p.Program, File: p.File}.CheckReloadable(ctx)
		if notRunning != nil && !errors.As(notRunning, new(*host.ExitError)) {
			return notRunning
		}
		// On a control-plane node loopback is its own apiserver, and the file may date from its time as a worker.
		if notRunning == nil || in.Role == Worker {
			in.result.HasProxy = true
			in.inspectProxy(p, config, notRunning)
		}
	}
	return nil
}

func (in *inspector) inspectProxy(p proxy.Proxy, config proxyConfig, notRunning error) {
	text, added, err := config.edit(in.change)
	if err == nil && text == config.text {
		return
	}
	err = errors.Join(err, notRunning)
	if err == nil {
		in.result.Edits = append(in.result.Edits, Edit{
			Description: fmt.Sprintf("%s is edited, and %s is reloaded", config.file, config.program),
			added:       added,
			apply:       func(ctx context.Context) error { return in.reload(ctx, p, config.text, text) },
		})
		return
	}
	cause := err.Error()
	exit, ok := errors.AsType[*host.ExitError](err)
	if ok {
		cause = exit.Stderr // Without the host's name, nodes with the same problem share one message.
	}
	problem := Problem{
		Fact: fmt.Sprintf("the local proxy (%s) cannot be updated: %s", config.file, cause),
		Hint: "List the nodes that stay in that file, or have the installer write it again, and restart the proxy.",
	}
	removed := config.dependsOn(in.change)
	if removed != nil {
		const format = "the local proxy (%s) lists no apiserver that stays, and cannot be updated: %s"
		problem.Fact = fmt.Sprintf(format, config.file, cause)
		problem.DependsOn = removed.Name
	}
	in.result.Problems = append(in.result.Problems, problem)
}
