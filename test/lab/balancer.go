package lab

import (
	"context"
	"fmt"
	"slices"
)

const (
	apiPort = 6443

	// Each workload cluster has a port on the balancer and a block of addresses
	// behind it. HAProxy is thus never reloaded, and keeps the states that a test sets.
	workloadClusters = 5
	firstBlock       = 100
	blockSize        = 10
)

type backend struct {
	Name    string
	Port    int
	Servers []server
}

type server struct{ Name, Address string }

// BalancerAddress returns the address of the host "lb".
func BalancerAddress() string { return address(numbersFor("lb").first) }

// Endpoint returns the host:port of one of the balancer's frontends.
func Endpoint(port int) string { return fmt.Sprintf("%s:%d", BalancerAddress(), port) }

// Backend returns the name of the HAProxy backend behind a frontend's port.
func Backend(port int) string {
	if port == apiPort {
		return "apiservers"
	}
	return fmt.Sprintf("apiservers-%d", port)
}

// WorkloadPorts returns the balancer's ports in the CAPI profile, one for each workload cluster.
func WorkloadPorts() []int {
	ports := make([]int, workloadClusters)
	for i := range ports {
		ports[i] = apiPort + i
	}
	return ports
}

func blockBehind(port int) numbers {
	first := firstBlock + (port-apiPort)*blockSize
	return numbers{first, first + blockSize - 1}
}

// BootBehind is Boot for a host that the balancer serves on one of WorkloadPorts.
func (l *Lab) BootBehind(ctx context.Context, name string, port int) (*Host, error) {
	if !slices.Contains(WorkloadPorts(), port) {
		return nil, fmt.Errorf("boot host %s: port %d is not one of the balancer's %v", name, port, WorkloadPorts())
	}
	return l.boot(ctx, name, blockBehind(port))
}

func backendOf(hosts ...string) []backend {
	b := backend{Name: Backend(apiPort), Port: apiPort}
	for _, name := range hosts {
		b.Servers = append(b.Servers, server{name, address(numbersFor(name).first)})
	}
	return []backend{b}
}

func workloadBackends() []backend {
	var backends []backend
	for _, port := range WorkloadPorts() {
		b := backend{Name: Backend(port), Port: port}
		block := blockBehind(port)
		for number := block.first; number <= block.last; number++ {
			b.Servers = append(b.Servers, server{fmt.Sprintf("m%d", number), address(number)})
		}
		backends = append(backends, b)
	}
	return backends
}

func (l *Lab) bootBalancer(ctx context.Context, backends []backend) error {
	config, err := render("haproxy.cfg.tmpl", backends)
	if err != nil {
		return err
	}
	h, err := l.Boot(ctx, "lb")
	if err != nil {
		return err
	}
	if err := h.WriteFile("/etc/haproxy/haproxy.cfg", config, 0o644); err != nil {
		return err
	}
	return h.enable(ctx, "haproxy")
}

const unitDir = "/etc/systemd/system/"

// enable starts a unit, now and at every boot.
func (h *Host) enable(ctx context.Context, unit string) error {
	const script = "SYSTEMCTL_SKIP_SYSV=1 systemctl --quiet enable --now %[1]s || " +
		"{ journalctl --no-pager -n 15 -u %[1]s >&2; exit 1; }"
	_, err := h.Shell(ctx, fmt.Sprintf(script, unit))
	return err
}
