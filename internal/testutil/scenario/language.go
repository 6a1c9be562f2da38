package scenario

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Build returns the cluster that the lines describe. Like [Cluster.Apply] it panics at a line that
// it cannot read, since that is a mistake in the test.
func Build(lines ...string) *Cluster {
	var c *Cluster
	words := append(strings.Fields(lines[0]), "0", "0")
	switch words[0] {
	case "stacked", "external":
		c = External(number(words[1]), number(words[2]))
	case "capi":
		c = CAPI(number(words[1]), number(words[2]))
	case "etcd":
		c = External(0, number(words[1]))
		c.NoAPI = true
	case "managed":
		c = Stacked(0)
	default:
		panic(fmt.Sprintf("scenario: %q makes no cluster", lines[0]))
	}
	return c.Apply(lines[1:]...)
}

// Apply changes the cluster as the lines say, and returns it.
func (c *Cluster) Apply(lines ...string) *Cluster {
	for _, line := range lines {
		words := strings.Fields(line)
		verb, args := words[0], words[1:]
		applied := c.applyToCluster(verb, args) || c.applyToPool(verb, args) || c.applyToVIP(verb, args) ||
			c.applyToDistribution(verb, args) || c.applyDetail(verb, args)
		applied = applied || c.applyToBackups(verb, args)
		if !applied && (len(args) == 0 || !c.Host(args[0]).apply(verb, args[1:])) {
			panic(fmt.Sprintf("scenario: cannot read %q", line))
		}
	}
	return c
}

func (c *Cluster) applyToCluster(verb string, args []string) bool {
	switch verb {
	case "inventory", "spare":
		c.Inventory = true
		for _, name := range args {
			c.Spare(name)
		}
	case "join":
		c.Join(args[0])
	case "leave":
		c.Leave(args[0])
	case "leader":
		c.Leader = args[0]
	case "zones":
		for i, zone := range args {
			c.Hosts[i].Zone = zone
		}
	case "api":
		c.Endpoint = cluster.State(args[0])
	case "unstarted":
		c.unstarted = append(c.unstarted, cluster.Member{
			ID:       cluster.ID(0xf1 + len(c.unstarted)),
			PeerURLs: []string{"https://" + args[0] + ":2380"},
			Learner:  len(args) == 1,
		})
	case "replicas":
		c.ControlPlane.Replicas = number(args[0])
	case "paused":
		c.ControlPlane.Paused = "Cluster wl"
	case "busy":
		c.ControlPlane.Busy = "a rollout is under way"
	case "gitops":
		c.ControlPlane.Field.GitOps = strings.Join(args, " ")
	case "topology":
		c.ControlPlane.Field = cluster.Field{
			Kind: "Cluster",
			Name: "wl",
			UID:  "uid-wl",
			Path: "spec.topology.controlPlane.replicas",
		}
	default:
		return false
	}
	return true
}

func (h *Host) apply(verb string, args []string) bool {
	if h == nil {
		return false
	}
	switch verb {
	case "address":
		h.Address = args[0]
	case "name":
		h.MemberName = strings.Join(args, " ")
	case "off":
		h.Off = true
	case "cut":
		h.Partitioned = true
	case "stop", "remove-pod", "crash", "unseen":
		h.Faults[args[0]] = verb
		return slices.Contains([]string{
			"etcd", "kubelet", "apiserver", "controller-manager", "scheduler", "sshd",
		}, args[0])
	case "repair", "mend":
		h.Off = false
		h.Partitioned = false
		h.Faults = map[string]string{}
	case "vanish":
		h.Off = true
		h.Vanished = true
		h.Machine = nil
	case "no-node":
		h.Registered = false
	case "no-member":
		h.Member = false
	case "no-machine":
		h.Machine = nil
	case "colocate":
		h.Member = true
	case "reset":
		h.Reset = true
	case "cordoned":
		h.Cordoned = true
	case "drained", "undrained":
		h.Drained = verb == "drained"
	case "hook":
		h.Machine.HasPreTerminateHook = true
	case "learner":
		h.Learner = true
	case "wipe":
		h.Alone = clusterID + cluster.ID(len(args))
	case "mark":
		h.Machine.MarkedForDeletion, h.Machine.MarkedByUs = true, len(args) == 0
	case "hold":
		h.Machine.HasPreDrainHook = true
	case "release":
		h.Machine.HasPreDrainHook = false
	case "deleting":
		h.Machine.Deleting = true
	default:
		return false
	}
	return true
}

func number(word string) int {
	n, err := strconv.Atoi(word)
	if err != nil {
		panic("scenario: " + err.Error())
	}
	return n
}
