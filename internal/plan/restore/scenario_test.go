package restore_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// The questions are:
//
//	disk HOST KEY[=VALUE]...   changes what the host's disk shows; see editDisk
//	backup KEY[=VALUE]...      changes the backup, which is of the cluster as it stands then; see editBackup
//	recover [FLAGS]            the command is confirmed, and its hosts are printed
//	restore [FLAGS]            the same
//	done KEY...                those steps succeeded
//	steps, notes, next         what remains, what the plan says, and what the result says
//	gate KEY                   the gate of a step
//	rollback                   what a stop does
func TestScenarios(t *testing.T) {
	var st *story
	scenario.Run(t, "testdata/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		if st == nil || st.Cluster != c {
			st = &story{Cluster: c, edits: map[string][]string{}}
		}
		return st.ask(t, words[0], words[1:])
	})
}

type story struct {
	*scenario.Cluster
	edits  map[string][]string
	backup *restore.Backup
	op     *plan.Operation
}

func (st *story) ask(t *testing.T, verb string, args []string) string {
	switch verb {
	case "disk":
		st.edits[args[0]] = append(st.edits[args[0]], args[1:]...)
	case "backup":
		st.backup = new(backupOf(st.Cluster))
		for _, edit := range args {
			editBackup(t, st.backup, edit)
		}
	case "recover", "restore":
		return st.decide(t, verb, args)
	case "done":
		for _, key := range args {
			action, subject, _ := strings.Cut(key, "/")
			st.op.Status.MarkDone(plan.Action(action), subject)
		}
	case "notes":
		return strings.Join(st.op.Notes, "\n")
	case "next":
		return strings.Join(st.op.NextSteps, "\n")
	case "rollback":
		p := plan.For(st.op, st.snapshot(t), health.Options{})
		return fmt.Sprintf("rollback %v, in flight: %q", keys(p.Rollback()), p.Incomplete())
	default:
		return st.steps(t, args)
	}
	return ""
}

func (st *story) steps(t *testing.T, gated []string) string {
	p := plan.For(st.op, st.snapshot(t), health.Options{})
	steps, err := p.Remaining()
	switch {
	case err != nil:
		return scenario.Refusal(err)
	case len(gated) == 0:
		return fmt.Sprint("steps ", keys(steps))
	}
	return gated[0] + " " + scenario.Refusal(p.Gate(steps[slices.Index(keys(steps), gated[0])]))
}

func (st *story) decide(t *testing.T, verb string, args []string) string {
	var request restore.Request
	flags := flag.NewFlagSet(verb, flag.ContinueOnError)
	flags.Func("fenced", "", func(names string) error { request.Fenced = strings.Split(names, ","); return nil })
	flags.StringVar(&request.Onto, "onto", "", "")
	flags.StringVar(&request.EtcdOnto, "etcd-onto", "", "")
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	var err error
	st.op, err = decide(st.Cluster, st.snapshot(t), request, st.backup)
	if refusal, ok := errors.AsType[*health.Refusal](err); ok {
		return strings.TrimSpace(scenario.Refusal(err) + "\n  " + refusal.Hint)
	}
	if err != nil {
		return err.Error()
	}
	spec := st.op.Spec.(*restore.Spec)
	text := st.op.Summary
	for _, h := range spec.Hosts {
		text += fmt.Sprintf("\n  %s: apiserver %q, etcd %q", h.Name, h.APIServer, h.Member)
	}
	for _, lost := range spec.Lost {
		text += fmt.Sprintf("\n  %s: lost, node %t", lost.Name, lost.Node)
	}
	return text
}

// decide reads a survivor's database when the command would.
func decide(
	c *scenario.Cluster, s *cluster.Snapshot, request restore.Request, b *restore.Backup,
) (*plan.Operation, error) {
	if restore.NeedsRoster(s, request) && len(restore.Survivors(s, request)) > 0 {
		request.Present = new(backupOf(c).Roster)
	}
	if b == nil {
		return restore.Recover(s, request)
	}
	return restore.Restore(s, request, *b)
}

func keys(steps []plan.Step) []string {
	var all []string
	for _, step := range steps {
		all = append(all, strings.TrimSuffix(step.Key(), "/"))
	}
	return all
}

func (st *story) snapshot(t *testing.T) *cluster.Snapshot {
	s := withDisks(st.Cluster)
	for name, edits := range st.edits {
		for _, edit := range edits {
			editDisk(t, s.Host(name), edit)
		}
	}
	return s
}

// withDisks is the Snapshot with what a restore reads besides.
func withDisks(c *scenario.Cluster) *cluster.Snapshot {
	c.Inventory = true
	s := c.Snapshot()
	var servers []string
	for _, h := range c.Hosts {
		if h.Member && c.External {
			servers = append(servers, "https://"+h.Address+":2379")
		}
	}
	for _, h := range c.Hosts {
		seen := s.Host(h.Name)
		if seen == nil || !seen.SSH.OK() {
			continue
		}
		seen.Disk = &cluster.Disk{
			APIServer:     h.ControlPlane && !h.Reset,
			EtcdServers:   servers,
			Version:       "v1.34.3",
			Kubeadm:       "v1.34.3",
			KubeletActive: h.Faults["kubelet"] == "",
		}
		if h.Member && !h.Reset {
			seen.Disk.Member = &cluster.MemberDisk{
				PeerURLs:   []string{"https://" + h.Address + ":2380"},
				ClientURLs: []string{"https://" + h.Address + ":2379"},
				Service:    c.External,
				Version:    "3.6.5",
				Running:    h.Faults["etcd"] == "",
				DataDir:    "/var/lib/etcd",
				Size:       20 << 20,
				Free:       10 << 30,
				Log: &cluster.RaftLog{
					ClusterID: max(h.Alone, 0xc1), MemberID: h.ID, LastTerm: 2, LastIndex: 9000, Commit: 8000,
					Written: scenario.Now().Add(-time.Minute),
				},
			}
		}
	}
	return s
}

func editDisk(t *testing.T, h *cluster.Host, edit string) {
	const thisRestore = "20300601T120000Z"
	key, value, _ := strings.Cut(edit, "=")
	number, _ := strconv.ParseUint(value, 10, 64)
	disk, member := h.Disk, h.Disk.Member
	edits := map[string]func(){
		"term":    func() { member.Log.LastTerm = number },
		"last":    func() { member.Log.LastIndex = number },
		"commit":  func() { member.Log.Commit = number },
		"alone":   func() { member.Log.Alone = true },
		"no-log":  func() { member.Log, member.Size, member.LogError = nil, 0, "it has no data" },
		"bad-log": func() { member.Log, member.LogError = nil, "the connection was lost" },
		"free":    func() { member.Free = int64(number) << 20 },
		"mounted": func() { member.Immovable = value },
		"force":   func() { member.ForcesNewCluster = true },
		"staged":  func() { member.Staged = []string{thisRestore} },
		"swapped": func() { member.RestoredBy, member.Staged, member.Kept = thisRestore, nil, []string{thisRestore} },
		"stopped": func() { disk.Stopped, member.Running = true, false },
		"key":     func() { disk.EncryptionKeys = []string{value} },
		"expired": func() { disk.Expired = value },
		"kubeadm": func() { disk.Kubeadm = value },
		"ca":      func() { h.CA = value },
	}
	if edits[key] == nil {
		t.Fatalf("%q is no fact of a disk", edit)
	}
	edits[key]()
}

func backupOf(c *scenario.Cluster) restore.Backup {
	b := restore.Backup{
		Source:            restore.Source{Location: "/backups/a", Version: "3.6.0"},
		Time:              scenario.Now().Add(-90 * time.Minute),
		Revision:          7000,
		Size:              20 << 20,
		CAs:               []string{"sha256:ours"},
		HasFiles:          true,
		External:          c.External,
		KubernetesVersion: "v1.34.3",
	}
	for _, h := range c.Hosts {
		if h.Member {
			b.Members = append(b.Members, cluster.Member{
				ID:         h.ID,
				Name:       h.MemberName,
				PeerURLs:   []string{"https://" + h.Address + ":2380"},
				ClientURLs: []string{"https://" + h.Address + ":2379"},
				Learner:    h.Learner,
			})
		}
		if h.ControlPlane {
			b.Nodes = append(b.Nodes, cluster.Node{Name: h.Name, Addresses: []string{h.Address}})
		}
	}
	return b
}

func editBackup(t *testing.T, b *restore.Backup, edit string) {
	key, value, _ := strings.Cut(edit, "=")
	edits := map[string]func(){
		"ca":         func() { b.CAs = strings.Fields(value) },
		"etcd":       func() { b.Version = value },
		"kubernetes": func() { b.KubernetesVersion = value },
		"key":        func() { b.EncryptionKeys = []string{value} },
		"plain":      func() { b.HasFiles = false },
		"no-members": func() { b.Members = nil },
		"changes": func() {
			b.Keys = map[string]int64{
				"/registry/namespaces/shop": 1, "/registry/pods/shop/a": 2, "/registry/pods/shop/b": 3,
				"/registry/example.com/widgets/shop/w": 4, "/registry/minions/w1": 5, "/registry/events/shop/e": 6,
			}
			b.PresentKeys = map[string]int64{
				"/registry/minions/w1": 50, "/registry/minions/w9": 51, "/registry/persistentvolumes/pv": 52,
				"/registry/services/specs/new/web": 53, "/registry/leases/kube-node-lease/w9": 54,
				"compact_rev_key": 55,
			}
		},
	}
	if edits[key] == nil {
		t.Fatalf("%q is no fact of a backup", edit)
	}
	edits[key]()
}
