package vip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// files are configuration files by path. They can hold passwords and keys.
type files map[string]nodetemplate.File

// program is what a new host gets of keepalived or HAProxy.
type program struct {
	files files
	// manifestName is empty for a service.
	manifestName, manifest string
}

// Setup is keepalived, and the HAProxy behind it, as a new host is to run them.
type Setup struct {
	// Model is the peer whose files are copied, and Priority is the new host's.
	Model    string
	Priority int
	// Obstacles are what the host lacks. With any, the Setup must not be installed.
	Obstacles []Obstacle

	vip        *cluster.VirtualIP
	host       Host
	keepalived program
	// haproxy is nil if the peers have none, or if the host has its own.
	haproxy *program
	// takeoverSeconds is that of [instance.takeoverSeconds].
	takeoverSeconds int
}

// Obstacle is a fact that keeps a host from getting a [Setup], and the next step.
type Obstacle struct{ Fact, Hint string }

func (s *Setup) refuse(hint, format string, args ...any) {
	s.Obstacles = append(s.Obstacles, Obstacle{Fact: fmt.Sprintf(format, args...), Hint: hint})
}

// NewSetup reads a peer's files, and works out those of a new host. It changes nothing. The first of the peers that is
// in working order is the model.
func NewSetup(ctx context.Context, snapshot *cluster.Snapshot, joiner Host, peers []Host) (*Setup, error) {
	v := snapshot.VirtualIP
	at := slices.IndexFunc(peers, func(peer Host) bool {
		c := v.Candidate(peer.Name)
		return c != nil && c.Running && (c.Listening || !v.Proxied)
	})
	if at < 0 {
		return nil, errors.New("keepalived is not in working order on any peer")
	}
	c := copier{model: peers[at], joiner: joiner}
	if err := c.inspect(ctx); err != nil {
		return nil, err
	}
	s := &Setup{Model: c.model.Name, vip: v, host: joiner}
	if err := s.addKeepalived(ctx, c, lowestPriorities(peers)); err != nil {
		return nil, err
	}
	_, hasOwnProxy := ProxyOf(snapshot, joiner.Facts)
	if !v.Proxied || hasOwnProxy && c.own.listens(v.Port) {
		return s, nil
	}
	proxy, _ := ProxyOf(snapshot, c.model.Facts)
	return s, s.addProxy(ctx, c, proxy.ConfigFile)
}

func (s *Setup) addKeepalived(ctx context.Context, c copier, limits priorities) (err error) {
	const byHand = "Set keepalived up there yourself, as a standby, and start it."
	facts := c.model.Facts.VIP
	configs := slices.Sorted(maps.Keys(facts.KeepalivedFiles))
	manifest, _ := manifestOf(c.model.Facts, cluster.Keepalived)
	s.keepalived, err = c.copy(ctx, facts.KeepalivedFiles, manifest, facts.Manifests[manifest])
	if err != nil {
		return err
	}
	for _, name := range configs {
		file := s.keepalived.files[name]
		original := parseConfig(string(file.Content))
		line := original.hostSpecificLine()
		if line != "" {
			s.refuse(byHand, "%s on %s depends on the host, at %q", name, c.model.Name, line)
		}
		file.Content = []byte(c.keepalivedConfig(original, limits).text)
		s.keepalived.files[name] = file
	}
	own, _ := instanceFor(s.vip, c.model.Facts)
	s.Priority = limits[own.group()]
	s.takeoverSeconds = own.takeoverSeconds()

	if manifest == "" && !c.own.has("unit", cluster.Keepalived) {
		s.refuse(installHint, "its peers run keepalived.service, which it lacks")
	}
	_, ownFile := instanceFor(s.vip, c.joiner.Facts)
	if ownFile == "" && c.joiner.Facts.VIP.KeepalivedRunning {
		s.refuse(byHand, "it runs keepalived for other addresses than %s", s.vip.Address)
	}
	network := c.peer.networkOf(s.vip.Address)
	if network.IsValid() && !c.own.networkOf(s.vip.Address).IsValid() {
		s.refuse("Choose a host in that network.", "it has no address in %s, so it could not hold %s",
			network, s.vip.Address)
	}
	return nil
}

const installHint = "kubectl-cp installs no packages; install it there."

func (s *Setup) addProxy(ctx context.Context, c copier, file string) error {
	if file == "" {
		hasOwn := c.own.listens(s.vip.Port) ||
			slices.ContainsFunc(slices.Collect(maps.Keys(c.joiner.Facts.Manifests)), nodetemplate.IsLocalProxy)
		if !hasOwn {
			s.refuse("Set that proxy up there first.",
				"its peers serve port %d with a proxy that cannot be copied", s.vip.Port)
		}
		return nil
	}
	manifest := proxyManifest(c.model.Facts, file)
	text, err := c.model.SSH.ReadFile(ctx, file)
	if err != nil {
		return err
	}
	proxy, err := c.copy(ctx, map[string]string{file: string(text)}, manifest, c.model.Facts.Manifests[manifest])
	if err != nil {
		return err
	}
	config := proxy.files[file]
	config.Content = bindLine.ReplaceAllFunc(config.Content, func(line []byte) []byte {
		return []byte(c.address(string(line)))
	})
	proxy.files[file] = config
	s.haproxy = &proxy

	bindsVIP := bytes.Contains(bytes.Join(bindLine.FindAll(text, -1), nil), []byte(s.vip.Address+":"))
	switch {
	case c.own.listens(s.vip.Port):
		s.refuse("Find the program: ss -ltnp", "port %d is in use", s.vip.Port)
	case manifest == "" && !c.own.has("unit", "haproxy"):
		s.refuse(installHint, "its peers run haproxy.service, which it lacks")
	case bindsVIP && c.peer.has("nonlocal-bind", "1") && !c.own.has("nonlocal-bind", "1"):
		s.refuse("Set the sysctl net.ipv4.ip_nonlocal_bind=1 there, as on its peers.",
			"its HAProxy could not bind %s while another host holds it", s.vip.Address)
	}
	return nil
}

// proxyManifest returns the file name of the static pod whose HAProxy reads a file, or "".
func proxyManifest(f *hostfacts.Facts, file string) string {
	mountsIt := func(mounted string) bool { return mounted == file || mounted == path.Dir(file) }
	for _, name := range slices.Sorted(maps.Keys(f.Manifests)) {
		if slices.ContainsFunc(hostPaths(podRunning(f.Manifests[name], "haproxy")), mountsIt) {
			return name
		}
	}
	return ""
}

// bindLine matches the lines of HAProxy's file in which a host's address means that host, and not one of the backends.
var bindLine = regexp.MustCompile(`(?m)^[ \t]*(bind|source)[ \t].*`)

// HasProxy reports whether the host gets HAProxy too.
func (s *Setup) HasProxy() bool { return s.haproxy != nil }

// StaticPods returns the static pods that the host gets, by the names of their files. s may be nil.
func (s *Setup) StaticPods() map[string]*corev1.Pod {
	pods := map[string]*corev1.Pod{}
	if s == nil {
		return pods
	}
	for _, p := range []*program{&s.keepalived, s.haproxy} {
		if p != nil && p.manifestName != "" {
			pods[p.manifestName] = podRunning(p.manifest, "")
		}
	}
	return pods
}

// InstallProxy writes HAProxy's files and has it started, if the host is to get it. Files that it replaces are kept
// under backupDir.
func (s *Setup) InstallProxy(ctx context.Context, backupDir string) error {
	if s.haproxy == nil {
		return nil
	}
	err := s.write(ctx, *s.haproxy, hostfacts.ManifestDir, backupDir)
	if err != nil || s.haproxy.manifestName != "" {
		return err
	}
	const start = "systemctl --quiet enable haproxy; systemctl restart haproxy"
	_, err = s.host.SSH.Change(ctx, host.Command{Script: start})
	return err
}

// InstallKeepalived writes keepalived's files and starts it. It fails, and leaves keepalived stopped, if the host
// then takes the address.
func (s *Setup) InstallKeepalived(ctx context.Context, backupDir string) error {
	// The manifest waits outside the kubelet's directory for the script that starts and watches it.
	if err := s.write(ctx, s.keepalived, releasedDir, backupDir); err != nil {
		return err
	}
	m := Manager{vip: s.vip, host: s.host, runsAs: cluster.AsService, manifest: s.keepalived.manifestName}
	if m.manifest != "" {
		m.runsAs = cluster.AsStaticPod
	}
	return m.run(ctx, "", "enlist", strconv.Itoa(s.takeoverSeconds+1))
}

const backUpScript = `[ ! -e "$2$1" ] || exit 0
(umask 077 && mkdir -p "$2${1%/*}")
cp -p "$1" "$2$1"`

// write leaves a file alone that is up to date, since a running pod would not see its replacement.
func (s *Setup) write(ctx context.Context, p program, manifestDir, backupDir string) error {
	names := slices.Sorted(maps.Keys(p.files))
	wanted := maps.Clone(p.files)
	if p.manifestName != "" {
		names = append(names, path.Join(manifestDir, p.manifestName))
		wanted[names[len(names)-1]] = nodetemplate.File{Content: []byte(p.manifest), Mode: 0o600}
	}
	h := s.host.SSH
	present, err := kubeadm.ReadFiles(ctx, h.Host, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		file := wanted[name]
		old, exists := present[name]
		if exists && !bytes.Equal(old.Content, file.Content) {
			_, err = h.Change(ctx, host.Command{Script: backUpScript, Args: []string{name, backupDir + "/replaced"}})
		}
		if err == nil && (!exists || !bytes.Equal(old.Content, file.Content)) {
			err = h.WriteFile(ctx, name, file.Content, file.Mode)
		}
		if err == nil && (file.UID != 0 || file.GID != 0) {
			owner := fmt.Sprintf("%d:%d", file.UID, file.GID)
			_, err = h.Change(ctx, host.Command{Script: `chown "$1" "$2"`, Args: []string{owner, name}})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
