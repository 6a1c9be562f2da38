package hostfacts

import (
	"cmp"
	"encoding/json"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// StoppedDir holds the manifests that kubectl-cp has taken away from the kubelet.
	StoppedDir = "/etc/kubernetes/kubectl-cp-stopped"
	// RestoreRecordFile holds the record of an unfinished restore or recovery. It is apart from [RecordFile],
	// since the disaster may have come in the middle of another operation.
	RestoreRecordFile = "/var/lib/kubectl-cp/restore.json"
	// LostMembersFile lists the peer URLs of the members that a restore or a recovery has gone on without.
	LostMembersFile = "/var/lib/kubectl-cp/lost-members.v1"
)

// AnyStaticPod is [Facts.StaticPod], but also finds a manifest in [StoppedDir].
func (f *Facts) AnyStaticPod(component string) *corev1.Pod {
	if f == nil {
		return nil
	}
	return cmp.Or(f.StaticPod(component), (&Facts{Manifests: f.StoppedManifests}).StaticPod(component))
}

// UnfinishedRestore describes the restore or recovery of which the host has a record, or returns nil.
func (f *Facts) UnfinishedRestore() *cluster.Operation {
	var record struct {
		Command, Actor string
		Started        time.Time
		Operation      struct{ Summary string }
	}
	if json.Unmarshal([]byte(f.RestoreRecord), &record) != nil {
		return nil
	}
	return &cluster.Operation{
		Summary: record.Operation.Summary,
		Command: record.Command,
		Actor:   record.Actor,
		Started: record.Started,
	}
}

func (f *Facts) readRestore(values map[string]string) {
	f.RestoreRecord = strings.TrimSpace(values[RestoreRecordFile])
	if lost := strings.Fields(values[LostMembersFile]); len(lost) > 0 {
		f.LostMembers = lost
	}
	for name, content := range values {
		if path.Dir(name) != StoppedDir {
			continue
		}
		if f.StoppedManifests == nil {
			f.StoppedManifests = map[string]string{}
		}
		f.StoppedManifests[path.Base(name)] = content
	}
}
