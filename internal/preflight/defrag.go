package preflight

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Defragmentation checks that every member has room for the second copy of its data.
func (c *Check) Defragmentation(ctx context.Context) error {
	var unknown []string
	for _, errand := range c.Intent.Errands {
		if errand.Action == plan.Compact {
			return nil // How much data there is to copy is known only afterwards, and each step checks again.
		}
		seat := errand.On.Seat(c.Snapshot.Membership())
		known, err := c.RoomToDefragment(ctx, seat)
		if err != nil {
			return err
		}
		if !known {
			unknown = append(unknown, seat.DisplayName())
		}
	}
	if len(unknown) > 0 {
		c.note("The free space on %s could not be read. Each needs room for a second copy of its data in use.",
			strings.Join(unknown, ", "))
	}
	return nil
}

// RoomToDefragment refuses a member whose disk would fill up, which stops etcd. known is false if
// the free space cannot be read.
func (c *Check) RoomToDefragment(ctx context.Context, seat *cluster.MemberStatus) (known bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*c.Clients.Timeout)
	defer cancel()
	hint := "Free some space there."
	free, place, known := c.freeInDataDir(ctx, seat.Host)
	if !known {
		free, known = c.freeOnNode(ctx, seat.Host)
		place = "the kubelet's file system"
		hint += " If etcd has a disk of its own, give -i INVENTORY, which checks that one."
	}
	// etcd keeps writing its log meanwhile, in files of this size.
	const walSegment = 64 << 20
	needed := seat.Endpoint.DBInUse + seat.Endpoint.DBInUse/10 + walSegment
	if known && free < needed {
		const reason = "defragmenting %s needs %d MiB for a second copy of its data, and %s there has %d MiB free"
		return true, &health.Refusal{Reason: fmt.Sprintf(reason, seat.DisplayName(), needed>>20, place, free>>20), Hint: hint}
	}
	return known, nil
}

func (c *Check) freeInDataDir(ctx context.Context, name string) (free int64, dir string, known bool) {
	facts, memberHost := c.Clients.Facts(name), c.Snapshot.Host(name)
	if facts == nil || memberHost == nil {
		return 0, "", false
	}
	// kubeadm mounts the data folder at the path that it has on the host.
	dir = kube.Flag(facts.StaticPod(kube.Etcd), "data-dir")
	if dir == "" && facts.Etcd != nil {
		dir = facts.Etcd.DataDir()
	}
	if dir == "" {
		return 0, "", false
	}
	const script = `df -Pk -- "$1/member" | awk 'NR == 2 { print $(NF - 2) }'`
	out, err := c.Clients.Hosts.SSH(memberHost.InventoryName).Run(ctx, host.Command{Script: script, Args: []string{dir}})
	if err != nil {
		return 0, "", false
	}
	kibibytes, err := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	return kibibytes << 10, dir, err == nil
}

// freeOnNode asks the kubelet, which knows only the file system that it uses itself.
func (c *Check) freeOnNode(ctx context.Context, name string) (free int64, known bool) {
	if c.Clients.API == nil || c.Snapshot.Etcd.External || c.Snapshot.Node(name) == nil {
		return 0, false
	}
	request := c.Clients.API.Conn().CoreV1().RESTClient().Get().Resource("nodes").Name(name)
	body, err := request.SubResource("proxy").Suffix("stats/summary").DoRaw(ctx)
	var summary struct {
		Node struct {
			Fs struct{ AvailableBytes *int64 }
		}
	}
	if err != nil || json.Unmarshal(body, &summary) != nil || summary.Node.Fs.AvailableBytes == nil {
		return 0, false
	}
	return *summary.Node.Fs.AvailableBytes, true
}
