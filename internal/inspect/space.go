package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// RoomToDefragment refuses a member whose disk would fill up, which stops etcd. known is false if
// the free space cannot be read.
func (in Inspector) RoomToDefragment(ctx context.Context, member *cluster.MemberStatus) (known bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*in.Clients.Timeout)
	defer cancel()
	hint := "Free some space there."
	free, place, known := in.freeInDataDir(ctx, member.Host)
	if !known {
		free, known = in.freeOnNode(ctx, member.Host)
		place = "the kubelet's file system"
		hint += " If etcd has a disk of its own, give --ssh or -i INVENTORY, which checks that one."
	}
	// etcd keeps writing its log meanwhile, in files of this size.
	const walSegment = 64 << 20
	needed := member.Endpoint.DBInUse + member.Endpoint.DBInUse/10 + walSegment
	if known && free < needed {
		const reason = "defragmenting %s needs %d MiB for a second copy of its data, and %s there has %d MiB free"
		return true, &health.Refusal{
			Reason: fmt.Sprintf(reason, member.DisplayName(), needed>>20, place, free>>20), Hint: hint,
		}
	}
	return known, nil
}

func (in Inspector) freeInDataDir(ctx context.Context, name string) (free int64, dir string, known bool) {
	facts, memberHost := in.Clients.Facts(name), in.Snapshot.Host(name)
	if facts == nil || memberHost == nil {
		return 0, "", false
	}
	// kubeadm mounts the data directory at the path that it has on the host.
	dir = kube.Flag(facts.StaticPod(kube.Etcd), "data-dir")
	if dir == "" && facts.Etcd != nil {
		dir = facts.Etcd.DataDir()
	}
	if dir == "" {
		return 0, "", false
	}
	const script = `df -Pk -- "$1/member" | awk 'NR == 2 { print $(NF - 2) }'`
	out, err := in.Clients.Hosts.SSH(memberHost.InventoryName).Run(ctx,
		host.Command{Script: script, Args: []string{dir}})
	if err != nil {
		return 0, "", false
	}
	kibibytes, err := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	return kibibytes << 10, dir, err == nil
}

// freeOnNode asks the kubelet, which knows only the file system that it uses itself.
func (in Inspector) freeOnNode(ctx context.Context, name string) (free int64, known bool) {
	if in.Clients.API == nil || in.Snapshot.Etcd.External || in.Snapshot.Node(name) == nil {
		return 0, false
	}
	request := in.Clients.API.Conn().CoreV1().RESTClient().Get().Resource("nodes").Name(name)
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
