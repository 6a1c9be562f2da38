package health

import (
	"fmt"
	"strconv"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// A disk is low when little is free both as a share and in bytes. The kubelet evicts pods at 10%.
	lowDiskPercent = 15
	lowDiskBytes   = 5 << 30
	// lowInodePercent is twice the share at which the kubelet evicts pods.
	lowInodePercent = 10
	// walSegment is how much etcd allocates for its log at a time. It keeps the next segment ready too.
	walSegment = 64 << 20

	// clockWarning is the skew at which etcd itself warns.
	clockWarning = time.Second
	// tokenLeeway is how far in the future an apiserver accepts a token's start.
	tokenLeeway = time.Minute
)

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

func (c *setupChecker) checkDisks() {
	for _, host := range c.hosts {
		for _, disk := range host.Disks {
			fact := c.shortage(host.Name, disk)
			if fact != "" {
				c.reportDisk(host.Name, disk, fact)
			}
		}
	}
}

func (c *setupChecker) shortage(host string, disk cluster.FileSystem) string {
	free := fmt.Sprintf("%s has %s free of %s", disk.Path, mebibytes(disk.Free), mebibytes(disk.Size))
	// A defragmentation writes a second copy of the database.
	needed := int64(2 * walSegment)
	if member := c.members.OnHost(host); member != nil && member.Responded() {
		needed += member.Endpoint.DBInUse
	}
	switch {
	case disk.Size <= 0:
		return ""
	case disk.Free*100 < disk.Size*lowDiskPercent && disk.Free < lowDiskBytes:
		return free
	case disk.HoldsEtcd && disk.Free < needed:
		return free + ", and etcd needs " + mebibytes(needed) + " for its log and a defragmentation"
	case disk.FreeInodes*100 < disk.Inodes*lowInodePercent:
		return fmt.Sprintf("%s has %d of its %d inodes free", disk.Path, disk.FreeInodes, disk.Inodes)
	}
	return ""
}

func (c *setupChecker) reportDisk(host string, disk cluster.FileSystem, fact string) {
	finding := Finding{
		Check:    CheckDisk,
		Severity: SeverityWarning,
		Subject:  host,
		Message:  fact,
		Effect:   "When it is full, the kubelet evicts pods, and logs and new containers fail.",
		Hint:     "Free space or enlarge it. On " + host + ": du -xh " + ShellQuote(disk.Path) + " | sort -h | tail",
	}
	if disk.HoldsEtcd {
		finding.Effect = "When it is full, the etcd member stops."
	}
	full := disk.Free < walSegment || disk.Inodes > 0 && disk.FreeInodes == 0
	if disk.HoldsEtcd && full && c.memberFails(host) {
		finding.Severity, finding.Effect = SeverityError, "The etcd member cannot write."
		c.makeCause(c.raise(finding), host)
		return
	}
	c.raise(finding)
}

// apart returns by how much one clock is certainly ahead of another, or behind it if that is negative.
func apart(a, b *cluster.ClockOffset) time.Duration {
	return max(a.Min-b.Max, 0) + min(a.Max-b.Min, 0)
}

// checkClocks holds each clock against the one that is nearest to all others. In a tie, ours decides.
func (c *setupChecker) checkClocks() {
	var timed []*cluster.HostSetup
	for _, host := range c.hosts {
		if host.Clock != nil {
			timed = append(timed, host)
		}
	}
	var reference *cluster.HostSetup
	var least time.Duration
	for _, host := range timed {
		distance := apart(host.Clock, &cluster.ClockOffset{}).Abs() / 2
		for _, other := range timed {
			distance += apart(host.Clock, other.Clock).Abs()
		}
		if reference == nil || distance < least {
			reference, least = host, distance
		}
	}
	for _, host := range timed {
		skew := apart(host.Clock, reference.Clock)
		if skew.Abs() > clockWarning {
			c.reportClock(host.Name, reference.Name, skew)
		}
	}
}

func (c *setupChecker) reportClock(host, reference string, skew time.Duration) {
	least, direction := skew.Abs().Truncate(time.Second), "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	finding := Finding{
		Check:    CheckClock,
		Severity: SeverityWarning,
		Subject:  host,
		Message:  fmt.Sprintf("its clock is at least %s %s that of %s", least, direction, reference),
		Effect:   "Timestamps disagree, and from a minute on, new tokens are refused.",
		Hint:     "On " + host + ": timedatectl status; timedatectl set-ntp true",
	}
	if skew.Abs() > tokenLeeway && c.apiServerServes(host) && c.apiServerServes(reference) {
		finding.Severity, finding.Effect = SeverityError, "New pods get 401 from the apiserver whose clock is behind."
	}
	c.explains(c.raise(finding), topicTokens, host)
}

// checkLeftBehind reports a cordon or a drained backend that no unfinished operation accounts for.
func (c *setupChecker) checkLeftBehind() {
	if c.Operation != nil {
		return
	}
	for _, node := range c.Nodes {
		if c.causes[node.Name] != nil {
			continue
		}
		if node.Cordoned {
			c.raise(Finding{
				Check:    CheckCordoned,
				Severity: SeverityWarning,
				Subject:  node.Name,
				Message:  "the Node is cordoned",
				Effect:   "Pods that must run on the control plane have one node fewer.",
				Hint:     "If its maintenance is over: " + c.kubectl("uncordon "+node.Name),
			})
		}
		if node.BackendDrained && c.Balancer == nil {
			c.raise(Finding{
				Check:    CheckLBDisabled,
				Severity: SeverityWarning,
				Subject:  node.Name,
				Message:  "its Node records that it has been drained from the load balancer",
				Effect:   "The other apiservers get its requests.",
				Hint:     "To put it back, with the balancer's flags: " + c.CommandLine("lb promote", node.Name),
			})
		}
	}
}
