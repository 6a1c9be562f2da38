// Package snapdb looks into a snapshot of etcd without running etcd.
package snapdb

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const keyBucket = "key"

// Info is what a database says about itself.
type Info struct {
	// Revision is the one at which a member would start on it.
	Revision int64
	// Keys counts the keys that exist at that revision. It is zero if they were not visited.
	Keys int
	// StorageVersion is empty before etcd 3.6.
	StorageVersion string
	Members        []cluster.Member
	Alarms         []string
}

// Read opens a snapshot, or the database of a stopped member. Unless visit is nil, it is called once for each key that
// exists, with its latest value.
func Read(path string, visit func(*mvccpb.KeyValue) error) (info Info, err error) {
	defer func() {
		if cause := recover(); cause != nil { // That is how bbolt reports a damaged page.
			err = fmt.Errorf("the database is damaged: %v", cause)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return info, err
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bbolt.Tx) error {
		keys, meta := tx.Bucket([]byte(keyBucket)), tx.Bucket([]byte("meta"))
		if keys == nil || meta == nil {
			return errors.New("the database is not etcd's")
		}
		// A compaction removes the last revision if that was a deletion.
		last, _ := keys.Cursor().Last()
		info.Revision = max(1, mainRevision(last),
			mainRevision(meta.Get([]byte("scheduledCompactRev"))), mainRevision(meta.Get([]byte("finishedCompactRev"))))
		info.StorageVersion = string(meta.Get([]byte("storageVersion")))
		err := errors.Join(each(tx, "members", info.addMember), each(tx, "alarm", info.addAlarm))
		if err != nil || visit == nil {
			return err
		}
		return info.visitKeys(keys.Cursor(), visit)
	})
	slices.SortFunc(info.Members, func(a, b cluster.Member) int { return cmp.Compare(a.ID, b.ID) })
	return info, err
}

func mainRevision(key []byte) int64 {
	if len(key) < revisionSize {
		return 0
	}
	return int64(binary.BigEndian.Uint64(key))
}

func each(tx *bbolt.Tx, name string, use func(key, value []byte) error) error {
	bucket := tx.Bucket([]byte(name))
	if bucket == nil {
		return nil
	}
	return bucket.ForEach(use)
}

func (info *Info) addMember(_, value []byte) error {
	var stored struct {
		ID         uint64   `json:"id"`
		Name       string   `json:"name"`
		PeerURLs   []string `json:"peerURLs"`
		ClientURLs []string `json:"clientURLs"`
		Learner    bool     `json:"isLearner"`
	}
	if err := json.Unmarshal(value, &stored); err != nil {
		return fmt.Errorf("read the list of members: %w", err)
	}
	info.Members = append(info.Members, cluster.Member{
		ID:         cluster.ID(stored.ID),
		Name:       stored.Name,
		PeerURLs:   stored.PeerURLs,
		ClientURLs: stored.ClientURLs,
		Learner:    stored.Learner,
	})
	return nil
}

func (info *Info) addAlarm(key, _ []byte) error {
	var alarm pb.AlarmMember
	if err := alarm.Unmarshal(key); err != nil {
		return fmt.Errorf("read the alarms: %w", err)
	}
	if !slices.Contains(info.Alarms, alarm.Alarm.String()) {
		info.Alarms = append(info.Alarms, alarm.Alarm.String())
	}
	return nil
}

// visitKeys goes from the newest revision to the oldest, so the first entry of each key decides.
func (info *Info) visitKeys(cursor *bbolt.Cursor, visit func(*mvccpb.KeyValue) error) error {
	seen := map[string]bool{}
	for revision, value := cursor.Last(); revision != nil; revision, value = cursor.Prev() {
		kv := &mvccpb.KeyValue{}
		if err := kv.Unmarshal(value); err != nil {
			return fmt.Errorf("read revision %d: %w", mainRevision(revision), err)
		}
		// The entry with which a restore bumps the revision has no key.
		if len(kv.Key) == 0 || seen[string(kv.Key)] {
			continue
		}
		seen[string(kv.Key)] = true
		if isTombstone := len(revision) > revisionSize; isTombstone {
			continue
		}
		info.Keys++
		if err := visit(kv); err != nil {
			return err
		}
	}
	return nil
}
