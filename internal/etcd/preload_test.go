package etcd

import (
	"context"
	"fmt"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// sortedKeys is a member that notes what it has been made to read.
type sortedKeys struct {
	keys        []string
	read        map[string]bool
	largestPage int
}

func (m *sortedKeys) Keys(_ context.Context, from string, limit int64) (*pb.RangeResponse, error) {
	start, _ := slices.BinarySearch(m.keys, from)
	rest := m.keys[start:]
	page := &pb.RangeResponse{Count: int64(len(rest)), More: int64(len(rest)) > limit}
	for _, key := range rest[:min(int(limit), len(rest))] {
		m.read[key] = true
		page.Kvs = append(page.Kvs, &mvccpb.KeyValue{Key: []byte(key)})
	}
	m.largestPage = max(m.largestPage, len(page.Kvs))
	return page, nil
}

func TestPreloadReadsALargeDatabaseWholeInSmallPages(t *testing.T) {
	for size, want := range map[int64][2]int{1 << 20: {0, 0}, 2 << 30: {6400, 100}} {
		member := &sortedKeys{read: map[string]bool{}}
		for i := range 6400 {
			member.keys = append(member.keys, fmt.Sprintf("/registry/%04d", i))
		}
		if err := Preload(t.Context(), member, size); err != nil {
			t.Fatal(err)
		}
		got := [2]int{len(member.read), member.largestPage}
		if got != want {
			t.Errorf("%d bytes: the keys read and the largest page are %v, want %v", size, got, want)
		}
	}
}
