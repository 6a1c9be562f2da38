package etcd

import (
	"context"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	// preloadPageBytes is roughly how much of its database a member holds in memory for one request.
	preloadPageBytes = 32 << 20
	minPreloadPage   = 50
	maxPreloadPage   = 10000
)

// KeyLister lists the keys that one member has, without asking the others.
type KeyLister interface {
	// Keys returns up to limit keys, beginning at from, without their values.
	Keys(ctx context.Context, from string, limit int64) (*pb.RangeResponse, error)
}

// Preload has a member read its database of that size into memory, a page at a time.
//
// A member applies no write while it hashes, and most of that time is spent on waiting for the disk.
// Listing keys reads the same data, and holds no write up.
func Preload(ctx context.Context, member KeyLister, size int64) error {
	if size <= preloadPageBytes {
		return nil
	}
	from, limit := "", int64(minPreloadPage)
	for {
		page, err := member.Keys(ctx, from, limit)
		if err != nil || !page.More || len(page.Kvs) == 0 {
			return err
		}
		if from == "" {
			limit = min(max(page.Count*preloadPageBytes/size, minPreloadPage), maxPreloadPage)
		}
		// The pages overlap by a key, since etcdctl cannot be given the NUL that would mean the next one.
		from = string(page.Kvs[len(page.Kvs)-1].Key)
	}
}

func (c *grpcClient) Keys(ctx context.Context, from string, limit int64) (*pb.RangeResponse, error) {
	// To etcd a single NUL means the first key, and as the end of a range, the last.
	const unbounded = "\x00"
	return pb.NewKVClient(c.conn).Range(ctx, &pb.RangeRequest{
		Key:          []byte(max(from, unbounded)),
		RangeEnd:     []byte(unbounded),
		Limit:        limit,
		KeysOnly:     true,
		Serializable: true,
	})
}

// Keys implements [KeyLister].
func (e Etcdctl) Keys(ctx context.Context, from string, limit int64) (*pb.RangeResponse, error) {
	page := &pb.RangeResponse{}
	args := []string{
		"get", from, "--from-key", "--keys-only", "--consistency=s", "--limit=" + strconv.FormatInt(limit, 10),
	}
	return page, e.read(ctx, page, args...)
}
