package lab

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
)

// The lab's namespace holds a bridge with the gateway's address and no uplink.
// Host number N is 10.77.0.N, and its pods are in 10.78.N.0/24.
const gateway = "10.77.0.1"

func address(number int) string   { return fmt.Sprintf("10.77.0.%d", number) }
func podSubnet(number int) string { return fmt.Sprintf("10.78.%d.0/24", number) }

// namespace depends on the lab's directory, so that a lab never clears that of another LAB_DIR.
func (l *Lab) namespace() string {
	sum := sha256.Sum256([]byte(l.dir))
	return fmt.Sprintf("kubectl-cp-%x", sum[:3])
}

func (h *Host) namespace() string { return h.lab.namespace() + "-" + h.Name }

func namespacePath(name string) string { return "/run/netns/" + name }

// networkCommand uses nsenter, which unlike `ip netns exec` keeps the mount table that runc needs.
func networkCommand(ctx context.Context, namespace, name string, args ...string) *exec.Cmd {
	enter := []string{"--net=" + namespacePath(namespace), "--", name}
	return exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
}

// runWithInput gives lines to a program in a namespace.
func runWithInput(ctx context.Context, namespace string, lines []string, name string, args ...string) error {
	cmd := networkCommand(ctx, namespace, name, args...)
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	_, err := output(cmd, name+" in "+namespace)
	return err
}

func ip(ctx context.Context, namespace string, commands ...string) error {
	return runWithInput(ctx, namespace, commands, "ip", "-batch", "-")
}

func deleteNamespace(ctx context.Context, name string) error {
	if !exists(namespacePath(name)) {
		return nil
	}
	return run(ctx, "ip", "netns", "delete", name)
}

func (l *Lab) createNetwork(ctx context.Context) error {
	if err := run(ctx, "ip", "netns", "add", l.namespace()); err != nil {
		return err
	}
	if err := runWithInput(ctx, l.namespace(), []string{"1"}, "tee", "/proc/sys/net/ipv4/ip_forward"); err != nil {
		return err
	}
	return ip(ctx, l.namespace(),
		"link set lo up",
		"link add br0 address "+macAddress(1)+" type bridge",
		"address add "+gateway+"/24 dev br0",
		"link set br0 up")
}

// macAddress depends only on the number, so that neighbours' ARP entries stay valid when an address is reused.
func macAddress(number int) string { return fmt.Sprintf("02:00:0a:4d:00:%02x", number) }

func (h *Host) vethName() string { return "host" + strconv.Itoa(h.number) }

func (h *Host) attachNetwork(ctx context.Context) error {
	if err := run(ctx, "ip", "netns", "add", h.namespace()); err != nil {
		return err
	}
	if err := ip(ctx, h.lab.namespace(),
		fmt.Sprintf("link add %s type veth peer name eth0 address %s netns %s",
			h.vethName(), macAddress(h.number), h.namespace()),
		"link set "+h.vethName()+" master br0 up",
		"route replace "+podSubnet(h.number)+" via "+h.Address); err != nil {
		return err
	}
	return ip(ctx, h.namespace(),
		"link set lo up",
		"address add "+h.Address+"/24 dev eth0",
		"link set eth0 up",
		"route add default via "+gateway)
}

func (h *Host) detachNetwork(ctx context.Context) error {
	if !exists(namespacePath(h.lab.namespace())) || ip(ctx, h.lab.namespace(), "link show "+h.vethName()) != nil {
		return nil
	}
	return ip(ctx, h.lab.namespace(), "link delete "+h.vethName())
}

// Cut silently drops the host's TCP packets from and to the given ports, on
// loopback too. With no port it drops every packet that enters or leaves the
// host. Cuts add up, and last until Reconnect or Stop.
func (h *Host) Cut(ports ...int) error {
	rules := []string{
		"add table inet cut",
		"add chain inet cut arriving { type filter hook prerouting priority 0; }",
		"add chain inet cut leaving { type filter hook postrouting priority 0; }",
	}
	if len(ports) == 0 {
		rules = append(rules,
			"add rule inet cut arriving iifname eth0 drop",
			"add rule inet cut leaving oifname eth0 drop")
	}
	for _, port := range ports {
		rules = append(rules,
			fmt.Sprintf("add rule inet cut arriving tcp dport %d drop", port),
			fmt.Sprintf("add rule inet cut arriving tcp sport %d drop", port))
	}
	return h.filter(rules...)
}

// Reconnect undoes every Cut. It does nothing to a host that is not cut.
func (h *Host) Reconnect() error {
	if h.Exists() && !h.Running() {
		return nil
	}
	return h.filter("add table inet cut", "delete table inet cut")
}

// Fence drops what a client in the lab's network sends straight to the apiserver and to etcd, as a
// firewall in front of the nodes would. The balancer and the other hosts get through. Reconnect undoes it.
func (h *Host) Fence() error {
	return h.filter("add table inet cut",
		"add chain inet cut arriving { type filter hook prerouting priority 0; }",
		"add rule inet cut arriving ip saddr "+gateway+" tcp dport { 2379, 6443 } drop")
}

func (h *Host) filter(rules ...string) error {
	if err := h.requireRunning(); err != nil {
		return err
	}
	return runWithInput(context.Background(), h.namespace(), rules, "nft", "-f", "-")
}

// DialContext dials from inside the lab's network. The host part of addr is
// an IP address, "localhost" or a lab host's name.
func (l *Lab) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	// Only a literal address is dialled on the calling thread, and with no resolver outside the lab.
	switch {
	case net.ParseIP(host) != nil:
	case host == "localhost":
		host = "127.0.0.1"
	case l.Host(host).Exists():
		host = l.Host(host).Address
	default:
		return nil, fmt.Errorf("dial %s: the lab has no such host", addr)
	}
	return dialFrom(ctx, l.namespace(), network, net.JoinHostPort(host, port))
}

// dialFrom takes only a literal address.
func dialFrom(ctx context.Context, namespace, network, addr string) (conn net.Conn, err error) {
	err = inNetwork(namespacePath(namespace), func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// Listen opens a free loopback port inside the lab's network, for a server that the test runs itself.
func (l *Lab) Listen() (net.Listener, error) { return l.ListenAt("127.0.0.1:0") }

// ListenAt is Listen at a given address.
func (l *Lab) ListenAt(address string) (listener net.Listener, err error) {
	err = inNetwork(namespacePath(l.namespace()), func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener, err
}
