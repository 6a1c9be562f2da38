package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// readTimeout bounds each read that a decision can do without.
const readTimeout = 2 * time.Minute

// decideAfresh reads what the pure decision needs, and checks what only the hosts can show.
func (r *restoration) decideAfresh(ctx context.Context, s *cluster.Snapshot, pausedByUs bool) (*plan.Operation, error) {
	request := restore.Request{
		Fenced:     r.options.Fenced,
		Onto:       r.options.Onto,
		EtcdOnto:   r.options.EtcdOnto,
		PausedByUs: pausedByUs,
		Hints:      r.Hints(),
	}
	var b *restore.Backup
	var err error
	if r.options.Source != "" { // A bad backup is refused first, whatever else is wrong.
		b, err = r.resolve(ctx, s)
	}
	if err != nil {
		return nil, err
	}
	r.include(ctx, s, restore.Unlisted(s, request))
	if r.isRecovery() || restore.NeedsRoster(s, request) {
		r.readLogs(ctx, s, "")
	}
	if restore.NeedsRoster(s, request) {
		request.Present = r.readRoster(ctx, s, request)
		if r.include(ctx, s, restore.Unlisted(s, request)) {
			r.readLogs(ctx, s, "")
		}
	}
	if r.options.Undo {
		b, err = r.openKept(ctx, s)
	}
	var op *plan.Operation
	switch {
	case err != nil:
	case b == nil:
		op, err = restore.Recover(s, request)
	default:
		b.PresentKeys = r.presentKeys(ctx, s)
		op, err = restore.Restore(s, request, *b)
	}
	if err != nil {
		return nil, err
	}
	return op, r.preflight(ctx, s, op.Spec.(*restore.Spec))
}

// readLogs reads the log of each member's present data, or of the data that a restore has kept.
func (r *restoration) readLogs(ctx context.Context, s *cluster.Snapshot, keptBy string) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var all sync.WaitGroup
	for i := range s.Hosts {
		h := &s.Hosts[i]
		if h.Disk == nil || h.Disk.Member == nil {
			continue
		}
		folder := observe.DataOf(r.Set, h).Folder(keptBy)
		all.Go(func() {
			var err error
			h.Disk.Member.Log, err = folder.ReadLog(ctx, r.inputs.Scratch)
			if err != nil {
				h.Disk.Member.LogError = err.Error()
			}
		})
	}
	all.Wait()
}

// readRoster returns nil if the database of the best survivor cannot be read.
func (r *restoration) readRoster(ctx context.Context, s *cluster.Snapshot, request restore.Request) *restore.Roster {
	survivors := restore.Survivors(s, request)
	if len(survivors) == 0 {
		return nil
	}
	r.Prompter.Notify("Reading the database of " + survivors[0] + ", since nothing that runs can name the hosts.")
	file, err := observe.DataOf(r.Set, s.Host(survivors[0])).Folder("").CopyDatabase(ctx, r.inputs.Scratch)
	var db *inspect.Database
	if err == nil {
		defer func() { _ = os.Remove(file) }()
		db, err = inspect.ReadDatabase(file)
	}
	if err != nil {
		r.Prompter.Notify("Warning: " + err.Error() + ".")
		return nil
	}
	return &db.Roster
}

func (r *restoration) resolve(ctx context.Context, s *cluster.Snapshot) (*restore.Backup, error) {
	var cas []string
	if s.API != nil {
		cas = s.API.CAs
	}
	for _, h := range s.Hosts {
		if len(cas) == 0 && h.Disk != nil && h.Disk.APIServer && h.CA != "" {
			cas = []string{h.CA}
		}
	}
	entry, err := backup.Resolve(ctx, r.options.Source, cas, r.options.Backup)
	if err != nil {
		return nil, err
	}
	return r.open(ctx, entry)
}

// open verifies all of a backup, and leaves its snapshot and its files for the steps.
func (r *restoration) open(ctx context.Context, entry backup.Entry) (*restore.Backup, error) {
	r.Prompter.Notify("Verifying " + entry.Location + ".")
	contents, err := backup.Unpack(ctx, entry.Location, r.inputs.Scratch, r.options.Backup)
	if err != nil {
		return nil, err
	}
	db, err := inspect.ReadDatabase(contents.SnapshotPath)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", entry.Location, err)
	}
	r.inputs.Database, r.inputs.Manifest = contents.SnapshotPath, contents.Manifest
	b := &db.Backup
	b.Location, b.SHA256, b.Time = entry.Location, contents.SnapshotSHA256, cmp.Or(db.Written, entry.Time)
	m := contents.Manifest
	if m == nil {
		return b, nil
	}
	m.Cluster.ClusterConfiguration = cmp.Or(m.Cluster.ClusterConfiguration, db.ClusterConfiguration)
	b.Time, b.Version, b.CAs = m.Time, cmp.Or(b.Version, m.Etcd.Version), []string{m.Cluster.CA}
	b.HasFiles, b.External = true, m.Etcd.External
	b.KubernetesVersion, b.Warnings = m.Cluster.KubernetesVersion, m.Warnings
	for _, h := range m.Hosts {
		known := slices.ContainsFunc(b.Nodes, func(node cluster.Node) bool { return node.Name == h.Name })
		if h.ControlPlane && !known && h.Address != "" {
			b.Nodes = append(b.Nodes, cluster.Node{Name: h.Name, Addresses: []string{h.Address}})
		}
	}
	return b, nil
}

// openKept copies the most complete of the folders that the latest restore has kept. They cannot simply be put back:
// the revision would fall by a billion, and every watcher would wait for it to catch up.
func (r *restoration) openKept(ctx context.Context, s *cluster.Snapshot) (*restore.Backup, error) {
	id, err := restore.LatestKept(s)
	if err != nil {
		return nil, err
	}
	kept := &cluster.Snapshot{Hosts: slices.Clone(s.Hosts)}
	for i, h := range kept.Hosts {
		if h.Disk != nil && h.Disk.Member != nil {
			kept.Hosts[i].Disk = new(*h.Disk)
			kept.Hosts[i].Disk.Member = new(*h.Disk.Member)
		}
	}
	r.readLogs(ctx, kept, id)
	best := restore.Survivors(kept, restore.Request{Fenced: r.options.Fenced})
	if len(best) == 0 {
		return nil, plan.Refuse("", "no host has a folder member.before-%s whose log can be read", id)
	}
	r.Prompter.Notify("Copying the data that " + best[0] + " has kept.")
	file, err := observe.DataOf(r.Set, s.Host(best[0])).Folder(id).Copy(ctx, r.inputs.Scratch)
	if err != nil {
		return nil, err
	}
	db, err := inspect.ReadDatabase(file)
	if err != nil {
		return nil, err
	}
	r.inputs.Database = file
	db.Host, db.KeptBy, db.Time = best[0], id, kept.Host(best[0]).Disk.Member.Log.Written
	return &db.Backup, nil
}

// presentKeys asks the member that has applied the most, and returns nil if none answers.
func (r *restoration) presentKeys(ctx context.Context, s *cluster.Snapshot) map[string]int64 {
	source := plan.SnapshotSource(s, "")
	if source == nil || r.Member(source.ID) == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	keys, _ := inspect.KeyRevisions(ctx, r.Member(source.ID)) // The plan says so if there are none.
	return keys
}

func (r *restoration) preflight(ctx context.Context, s *cluster.Snapshot, spec *restore.Spec) error {
	inspector := inspect.Inspector{Settings: r.options.Settings, Clients: r.Set, Snapshot: s}
	for _, h := range spec.Hosts {
		var err error
		if h.Member == restore.New && spec.External {
			_, err = inspector.MemberRebuild(ctx, h.Target, r.inputs.Manifest)
		}
		if h.APIServer == restore.New && err == nil {
			_, err = inspector.NodeRebuild(h.Target, spec, r.inputs.Manifest)
		}
		if err != nil {
			return plan.Refuse("", "cannot rebuild on %s: %v", h.Name, err)
		}
	}
	return cmp.Or(r.checkRoom(s, spec), r.checkAdmin(ctx, spec), r.checkDecryption(ctx, s, spec))
}

// checkDecryption tries each apiserver's keys on the data. The decision has compared only their names, and a key that
// was made anew usually has the old name.
func (r *restoration) checkDecryption(ctx context.Context, s *cluster.Snapshot, spec *restore.Spec) error {
	const file = "/encryption.yaml"
	tried := map[string]bool{"": true}
	for _, h := range spec.Nodes() {
		if r.inputs.Database == "" || h.APIServer != restore.Stays {
			continue
		}
		config := observe.DataOf(r.Set, s.Host(h.Name)).EncryptionConfig(ctx)
		if tried[string(config)] {
			continue
		}
		tried[string(config)] = true
		own := backup.Host{ControlPlane: true, EncryptionConfig: file}
		own.Files = []backup.File{{Path: file, Content: config}}
		found, err := backup.Examine(r.inputs.Database, &backup.Manifest{Hosts: []backup.Host{own}}, s.Time)
		if err != nil {
			return err
		}
		for _, use := range found.Encryption {
			if use.Decrypted == 0 && !strings.HasPrefix(use.Key, "kms:") {
				return plan.Refuse("Put the old key back. An archive of cp-etcd backup holds the old file.",
					"the key %s on %s is not the one with which the data was encrypted", use.Key, h.Name)
			}
		}
	}
	return nil
}

// checkRoom counts one data directory at a time, and for a recovery the copy that it is made from.
func (r *restoration) checkRoom(s *cluster.Snapshot, spec *restore.Spec) error {
	const logBytes = 3 * 64 << 20
	var size int64
	if stat, err := os.Stat(r.inputs.Database); err == nil {
		size = stat.Size()
	} else if spec.Source.IsPresentData() {
		size = 2 * s.Host(spec.Source.Host).Disk.Member.Size
	}
	err := backup.RequireSpace(r.inputs.Scratch, size+logBytes)
	if err != nil {
		return plan.Refuse("Choose another place with --work-dir.", "%v", err)
	}
	return nil
}

// checkAdmin demands the credentials with which the control plane is verified once it has started.
func (r *restoration) checkAdmin(ctx context.Context, spec *restore.Spec) error {
	var errs []error
	for _, h := range spec.Nodes() {
		if h.APIServer == restore.New {
			return nil
		}
		_, err := kubeadm.AdminCredentials(ctx, r.Hosts.SSH(h.Host))
		if err == nil {
			return nil
		}
		errs = append(errs, err)
	}
	return plan.Refuse("Make one there: kubeadm init phase kubeconfig admin", "%v", errors.Join(errs...))
}
