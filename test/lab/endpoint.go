package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

const (
	// EndpointName is the host in the controlPlaneEndpoint of the lived-in profiles. It is KubeKey's default.
	EndpointName = "lb.kubesphere.local"
	// ServiceEndpoint is the host:port of the Service "kubernetes". It works on the hosts that run kube-proxy.
	ServiceEndpoint = "10.96.0.1:443"

	// KubeKey v4 writes the endpoint's addresses between these lines of /etc/hosts.
	blockBegin = "# kubekey kubernetes control_plane_endpoint BEGIN\n"
	blockEnd   = "# kubekey kubernetes control_plane_endpoint END\n"
)

// Repoint makes a worker of a lived-in profile reach the API at address.
// It restarts the kubelet and kube-proxy, which would otherwise keep their connections.
func (h *Host) Repoint(ctx context.Context, address string) error {
	if err := h.resolveEndpointTo(address); err != nil {
		return err
	}
	_, err := h.Exec(ctx, "systemctl", "restart", "kubelet", "kube-proxy")
	return err
}

func (h *Host) resolveEndpointLocally() error { return h.resolveEndpointTo("127.0.0.1", "::1") }

// resolveEndpointTo replaces KubeKey's block in /etc/hosts, or adds one.
func (h *Host) resolveEndpointTo(addresses ...string) error {
	hosts, err := h.ReadFile("/etc/hosts")
	if err != nil {
		return err
	}
	before, block, _ := bytes.Cut(hosts, []byte(blockBegin))
	_, after, _ := bytes.Cut(block, []byte(blockEnd))
	hosts = slices.Concat(before, after, []byte(blockBegin))
	for _, address := range addresses {
		hosts = fmt.Appendf(hosts, "%s %s\n", address, EndpointName)
	}
	return h.WriteFile("/etc/hosts", append(hosts, blockEnd...), 0o644)
}

// DialContext dials as a program on the host would: from its network, and with names from its /etc/hosts.
func (h *Host) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	addresses, err := h.resolve(name)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, address := range addresses {
		conn, err := dialFrom(ctx, h.namespace(), network, net.JoinHostPort(address, port))
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

func (h *Host) resolve(name string) ([]string, error) {
	if net.ParseIP(name) != nil {
		return []string{name}, nil
	}
	// Reading from outside the host spares each connection a process.
	hosts, err := os.ReadFile(h.path("rootfs", "etc/hosts"))
	if err != nil {
		return nil, err
	}
	var addresses []string
	for line := range strings.Lines(string(hosts)) {
		entry, _, _ := strings.Cut(line, "#")
		fields := strings.Fields(entry)
		if len(fields) > 1 && net.ParseIP(fields[0]) != nil && slices.Contains(fields[1:], name) {
			addresses = append(addresses, fields[0])
		}
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("/etc/hosts on %s has no entry for %s", h.Name, name)
	}
	return addresses, nil
}
