// Package datadir reads and makes the data directories of etcd members, with etcd's own packages. It works on files
// of this machine, and starts no server.
package datadir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// FirstIndex returns the index at which a segment of the log begins, which is part of its name.
func FirstIndex(segment string) (index uint64, ok bool) {
	var sequence uint64
	_, err := fmt.Sscanf(segment, "%016x-%016x.wal", &sequence, &index)
	return index, err == nil && segment == segmentName(sequence, index)
}

func segmentName(sequence, index uint64) string {
	return fmt.Sprintf("%016x-%016x.wal", sequence, index)
}

// trimSegment drops the 64 MB that etcd has allocated ahead, which would only have to be sent to the host.
func trimSegment(segment string) error {
	file, err := os.Open(segment)
	if err != nil {
		return err
	}
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	for err == nil {
		err = decoder.Decode(&walpb.Record{})
	}
	_ = file.Close()
	if !errors.Is(err, io.EOF) {
		return err
	}
	return os.Truncate(segment, decoder.LastOffset())
}

// ReadLog says how far the log goes that ends with these segments. LastIndex is zero if they hold no entry.
func ReadLog(segments []string) (cluster.RaftLog, error) {
	r := logReader{after: ^uint64(0)}
	err := r.read(segments)
	isOther := func(id uint64) bool { return cluster.ID(id) != r.log.MemberID }
	r.log.Alone = r.listsAll && !slices.ContainsFunc(r.named, isOther)
	return r.log, err
}

type logReader struct {
	log cluster.RaftLog
	// entries are those whose index is above after, without a gap.
	after   uint64
	entries []raftpb.Entry
	// named are the members that the records name. If listsAll, the cluster has no others.
	named    []uint64
	listsAll bool
}

func (r *logReader) read(segments []string) error {
	for i, segment := range segments {
		err := r.readSegment(segment)
		// A write that a crash has torn was never acknowledged. etcd drops it too.
		torn := errors.Is(err, io.ErrUnexpectedEOF) && i == len(segments)-1
		if err != nil && !torn {
			return fmt.Errorf("the log is damaged in %s: %w", filepath.Base(segment), err)
		}
	}
	return nil
}

func (r *logReader) readSegment(segment string) error {
	file, err := os.Open(segment)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	for {
		var record walpb.Record
		err := decoder.Decode(&record)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case record.Type == wal.CrcType:
			decoder.UpdateCRC(record.Crc)
		default:
			err = r.add(record)
		}
		if err != nil {
			return err
		}
	}
}

func (r *logReader) add(record walpb.Record) (err error) {
	switch record.Type {
	case wal.MetadataType:
		var metadata pb.Metadata
		err = metadata.Unmarshal(record.Data)
		r.log.ClusterID, r.log.MemberID = cluster.ID(metadata.ClusterID), cluster.ID(metadata.NodeID)
	case wal.StateType:
		var state raftpb.HardState
		err = state.Unmarshal(record.Data)
		r.log.Commit = state.Commit
	case wal.SnapshotType:
		// A member that was far behind got the leader's database in place of the entries up to this one.
		var snapshot walpb.Snapshot
		err = snapshot.Unmarshal(record.Data)
		if snapshot.ConfState != nil {
			r.named = slices.Concat(r.named, snapshot.ConfState.Voters, snapshot.ConfState.Learners)
			r.listsAll = true
		}
		// That also replaces a longer log of an earlier term.
		if snapshot.Index > r.log.LastIndex || snapshot.Term > r.log.LastTerm {
			r.log.LastIndex, r.log.LastTerm = snapshot.Index, snapshot.Term
			r.entries = nil
		}
	case wal.EntryType:
		var entry raftpb.Entry
		err = entry.Unmarshal(record.Data)
		if err == nil {
			return r.addEntry(entry)
		}
	}
	return err
}

// addEntry lets an entry replace the one that has its index, and all that follow. That is how a new leader
// overwrites what an old one never committed.
func (r *logReader) addEntry(entry raftpb.Entry) error {
	r.log.LastIndex, r.log.LastTerm = entry.Index, entry.Term
	var change raftpb.ConfChange
	if entry.Type == raftpb.EntryConfChange && change.Unmarshal(entry.Data) == nil {
		r.named = append(r.named, change.NodeID)
		r.listsAll = r.listsAll || entry.Index == 1 // A log begins by adding each founder.
	}
	if entry.Index <= r.after {
		r.entries = nil
		return nil
	}
	position := entry.Index - r.after - 1
	if position > uint64(len(r.entries)) {
		return fmt.Errorf("it lacks entry %d, which the database has not applied", r.after+uint64(len(r.entries))+1)
	}
	r.entries = append(r.entries[:position], entry)
	return nil
}
