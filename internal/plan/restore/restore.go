package restore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// maxWritesPerSecond is above what etcd sustains. Raising the revision by that much for each second of a backup's
// age passes all that was written since, even where no host is left to say how much that was.
const maxWritesPerSecond = 50_000

// Backup is what a decision knows of the data that is to be restored.
type Backup struct {
	Source
	Roster
	// Time is when it was taken, as far as that is known.
	Time           time.Time
	Revision, Size int64
	// CAs are the fingerprints of its cluster's CAs. There are none in a plain snapshot with encrypted ConfigMaps.
	CAs []string
	// EncryptionKeys are those with which its objects are encrypted, as PROVIDER:NAME.
	EncryptionKeys []string
	// Keys and PresentKeys hold the revision at which each key was last changed, in the backup and in the cluster.
	// PresentKeys is nil if no member could be read.
	Keys, PresentKeys map[string]int64
	// Registration is how its control-plane Nodes look, for a host that has none in it.
	Registration func(name string) *plan.Registration

	// HasFiles is false for a plain snapshot, which has none of what follows.
	HasFiles          bool
	External          bool
	KubernetesVersion string
	Warnings          []string
}

// Restore decides how to give the cluster the data of a backup.
func Restore(s *cluster.Snapshot, request Request, b Backup) (*plan.Operation, error) {
	v, err := newSurvey(s, request)
	if err != nil {
		return nil, err
	}
	if len(v.reached) == 0 {
		v.external = b.External
	}
	err = v.checkSameCluster(b)
	if err != nil {
		return nil, err
	}
	v.addBackup(b)
	err = cmp.Or(v.checkFencedNames(), v.checkFreshHosts(b), v.checkFenced("etcd restore", v.arguments(b)...))
	if err != nil {
		return nil, err
	}
	spec := v.bind(func(*cluster.Host) bool { return true })
	spec.Source = b.Source
	spec.CA = cmp.Or(spec.CA, cmp.Or(b.CAs...))
	age := max(s.Time.Sub(cmp.Or(b.Time, s.Time)), 0)
	spec.MinRevision = max(v.minRevision(), b.Revision+revisionBump+int64(age.Seconds())*maxWritesPerSecond)
	v.addFreshHosts(spec)
	for i, h := range spec.Hosts {
		if h.APIServer.Serves() && b.Registration != nil {
			spec.Hosts[i].Registration = b.Registration(h.Name)
		}
	}
	err = cmp.Or(v.checkHasMembers(spec), v.check(spec, b.Size), v.checkEncryptionKeys(spec, b))
	if err != nil {
		return nil, err
	}
	op := v.operation(spec, v.summary(spec, b), v.describeBackup(spec, b)...)
	kept := plan.Filter(spec.Members(), func(h Host) bool { return h.Member == Stays })
	if len(kept) > 0 {
		op.NextSteps = slices.Insert(op.NextSteps, 0, keptNote(names(kept), v.Host(kept[0].Name).Disk.Member, spec.ID)+
			" To go back to it: "+v.Hints.CommandLine("etcd restore", "--undo"))
	}
	return op, nil
}

func (v *survey) summary(spec *Spec, b Backup) string {
	fresh := plan.Filter(spec.Hosts, func(h Host) bool { return h.APIServer == New || h.Member == New })
	switch {
	case b.KeptBy != "":
		return "undo the restore of " + b.KeptBy
	case len(fresh) > 0:
		return "rebuild the control plane on " + names(fresh) + " from " + b.Location
	}
	return "restore etcd from " + b.Location
}

func (v *survey) arguments(b Backup) []string {
	args := []string{cmp.Or(b.Location, "--undo")}
	if v.Onto != "" {
		args = append(args, "--onto", v.Onto)
	}
	if v.EtcdOnto != "" {
		args = append(args, "--etcd-onto", v.EtcdOnto)
	}
	return args
}

// addBackup takes the backup's hosts for present ones unless the cluster says otherwise. If nothing says who the
// members are, any host that cannot be read may have one.
func (v *survey) addBackup(b Backup) {
	knowsMembers, knowsNodes := v.knowsMembers(), v.knowsNodes()
	v.addMembers(b.Members, !knowsMembers)
	v.addNodes(b.Nodes, !knowsNodes)
	for _, h := range v.Hosts {
		if h.Disk == nil && !knowsMembers {
			m := v.ensure(h.Name, h.Addresses)
			m.current = true
		}
	}
}

func (v *survey) checkSameCluster(b Backup) error {
	const hint = "Check the backup, the hosts and --context."
	ours := []string{v.ca}
	if v.ca == "" && v.API != nil {
		ours = v.API.CAs
	}
	isOurs := func(ca string) bool { return slices.Contains(ours, ca) }
	switch {
	case b.KeptBy != "", slices.ContainsFunc(b.CAs, isOurs):
		return nil
	case len(b.CAs) > 0 && cmp.Or(ours...) != "":
		return plan.Refuse(hint, "%s is another cluster's backup: its CA is %s, and this cluster's is %s",
			b.Location, b.CAs[0], ours[0])
	case v.isOfOtherHosts(b):
		return plan.Refuse(hint, "cannot confirm that %s is this cluster's backup: there is no CA to compare, "+
			"and none of its members is on these hosts", b.Location)
	}
	return nil
}

// isOfOtherHosts reports whether the cluster has hosts, and none of the backup's members was on one of them.
func (v *survey) isOfOtherHosts(b Backup) bool {
	return len(v.reached) > 0 && !slices.ContainsFunc(b.Members, func(m cluster.Member) bool {
		return slices.ContainsFunc(v.reached, func(h *cluster.Host) bool {
			return cluster.PointsAt(m.PeerURLs, h.Addresses)
		})
	})
}

func (v *survey) checkFreshHosts(b Backup) error {
	nodes := plan.Filter(v.reached, func(h *cluster.Host) bool { return v.isNode(h) && !v.isFenced(h) })
	const inPlace = "Restore there, without %s, and then add hosts with cp-scale. Or give it up with --fenced."
	switch {
	case v.Onto == "" && v.EtcdOnto == "":
		return nil
	case v.Target.Name != "":
		return plan.Refuse("See docs/lost-quorum.md.", "Cluster API would not adopt a host that it has not made")
	case !b.HasFiles:
		return plan.Refuse("Use an archive of cp-etcd backup.",
			"a rebuild needs the cluster's keys, and %s is only a snapshot", b.Location)
	case v.Onto != "" && len(nodes) > 0:
		return plan.Refuse(fmt.Sprintf(inPlace, "--onto"), "%s still has an apiserver", nodes[0].Name)
	case v.EtcdOnto != "" && !b.External:
		return plan.Refuse("Leave --etcd-onto out.", "this cluster's etcd is stacked")
	case v.EtcdOnto != "" && len(v.members()) > 0:
		return plan.Refuse(fmt.Sprintf(inPlace, "--etcd-onto"), "%s still has an etcd member", v.members()[0].Name)
	}
	return cmp.Or(v.checkFresh(v.Onto, b), v.checkFresh(v.EtcdOnto, b))
}

func (v *survey) checkFresh(name string, b Backup) error {
	if name == "" {
		return nil
	}
	h := v.Host(name)
	switch {
	case h.Disk == nil:
		return plan.Refuse("", "%s cannot be read over SSH: %s", name, h.SSH.Cause)
	case v.isFenced(h):
		return plan.Refuse("", "%s is both fenced and to be rebuilt", name)
	case name != v.Onto && h.Disk.Member == nil:
		return nil
	case h.Disk.APIServer, h.Joined, h.Disk.Member != nil && (name == v.EtcdOnto || !b.External):
		return plan.Refuse("Run kubeadm reset there, or choose another host.", "%s is not a fresh host", name)
	}
	has, _ := minor(h.Disk.Kubeadm)
	wants, known := minor(b.KubernetesVersion)
	if h.Disk.Kubeadm == "" || known && has != wants {
		return plan.Refuse("Install kubeadm, the kubelet and a container runtime there.",
			"the backup is of Kubernetes %s, and %s has %s", b.KubernetesVersion, name, cmp.Or(h.Disk.Kubeadm, "none"))
	}
	return nil
}

func (v *survey) addFreshHosts(spec *Spec) {
	ensure := func(name string) *Host {
		h := v.Host(name)
		i := slices.IndexFunc(spec.Hosts, func(bound Host) bool { return bound.Name == h.Name })
		if i < 0 {
			i = len(spec.Hosts)
			target := v.bindAddress(h.Name, h.Addresses)
			target.Host, target.MachineID = h.InventoryName, h.MachineID
			spec.Hosts = append(spec.Hosts, Host{Target: target, WasStopped: true})
		}
		return &spec.Hosts[i]
	}
	if v.Onto != "" {
		h := ensure(v.Onto)
		h.APIServer = New
		if !spec.External {
			h.Member = New
		}
	}
	if v.EtcdOnto != "" {
		ensure(v.EtcdOnto).Member = New
	}
}

func (v *survey) checkHasMembers(spec *Spec) error {
	if len(spec.Members()) > 0 {
		return nil
	}
	flag := "--onto HOST"
	if spec.External {
		flag = "--etcd-onto HOST"
	}
	return plan.Refuse("Name every host that is left. If all are gone, rebuild on a fresh one with "+flag+".",
		"none of the hosts that could be read has an etcd member")
}

// checkEncryptionKeys catches a key that has been rotated away since the backup.
func (v *survey) checkEncryptionKeys(spec *Spec, b Backup) error {
	for _, h := range spec.Nodes() {
		for _, key := range b.EncryptionKeys {
			if h.APIServer == Stays && !slices.Contains(v.Host(h.Name).Disk.EncryptionKeys, key) {
				return plan.Refuse("Add that key to its --encryption-provider-config, after the present ones. "+
					"An archive of cp-etcd backup holds the old file.",
					"the data is encrypted with the key %s, which the apiserver on %s does not have", key, h.Name)
			}
		}
	}
	return nil
}

func (v *survey) describeBackup(spec *Spec, b Backup) []string {
	what := "The backup was taken"
	if b.KeptBy != "" {
		what = "The data that was kept on " + b.Host + " was last written"
	}
	notes := []string{fmt.Sprintf("%s %s ago, at %s, and is at revision %d.",
		what, ago(v.Time, b.Time), b.Time.UTC().Format(timeFormat), b.Revision)}
	if b.Time.IsZero() {
		notes[0] = fmt.Sprintf("The snapshot is at revision %d. Nothing in it says when it was taken.", b.Revision)
	}
	notes = append(notes, describeChanges(b.Keys, b.PresentKeys)...)
	notes = append(notes, b.Warnings...)
	if v.isOfOtherHosts(b) && v.EtcdOnto == "" {
		notes = append(notes, "None of its etcd members was on these hosts. If they have not all been replaced since, "+
			"it is the backup of a clone that has this cluster's CA.")
	}
	for _, h := range spec.Nodes() {
		runs := v.Host(h.Name).Disk.Version
		has, known := minor(runs)
		had, wasKnown := minor(b.KubernetesVersion)
		if known && wasKnown && has != had {
			notes = append(notes, fmt.Sprintf("The backup is of Kubernetes %s, and %s runs %s, which it keeps. "+
				"The add-ons and kubeadm's ConfigMaps go back to the old release.", b.KubernetesVersion, h.Name, runs))
			break
		}
	}
	if len(spec.NewNodes()) == 0 {
		notes = append(notes, "The API is down from the stop until the start. Pods keep running meanwhile.")
	}
	if spec.ClusterAPI {
		notes = append(notes, "Machines are not restored. One that is newer than the backup has no Node until its "+
			"kubelet restarts, and a MachineHealthCheck may replace it.")
	}
	return notes
}

// LatestKept returns the ID of the latest restore that has kept data on any host.
func LatestKept(s *cluster.Snapshot) (string, error) {
	var ids []string
	for i := range s.Hosts {
		if hasMember(&s.Hosts[i]) {
			ids = append(ids, s.Hosts[i].Disk.Member.Kept...)
		}
	}
	if len(ids) == 0 {
		return "", plan.Refuse("", "there is nothing to undo: no host that could be read has data that a restore kept")
	}
	return slices.MaxFunc(ids, strings.Compare), nil
}
