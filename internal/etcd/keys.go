package etcd

import (
	"context"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// LeasedKeys reads and deletes keys that expire unless their owner writes them again.
// A [Client] that speaks gRPC has these methods.
type LeasedKeys interface {
	// KeyAge returns how long ago the key's lease was granted, rounded up to a second.
	KeyAge(ctx context.Context, key string) (age time.Duration, found bool, err error)
	DeleteKey(ctx context.Context, key string) error
}

func (c *grpcClient) KeyAge(ctx context.Context, key string) (time.Duration, bool, error) {
	reply, err := pb.NewKVClient(c.conn).Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	if err != nil || len(reply.Kvs) == 0 || reply.Kvs[0].Lease == 0 {
		return 0, false, err
	}
	lease, err := pb.NewLeaseClient(c.conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: reply.Kvs[0].Lease})
	if err != nil || lease.TTL < 0 {
		return 0, false, err
	}
	return time.Duration(lease.GrantedTTL-lease.TTL) * time.Second, true, nil
}

func (c *grpcClient) DeleteKey(ctx context.Context, key string) error {
	_, err := pb.NewKVClient(c.conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(key)})
	return err
}

// ValueReader reads what the apiservers have stored. A [Client] that speaks gRPC has this method.
type ValueReader interface {
	// EachValue visits every key that begins with the prefix, a page at a time.
	EachValue(ctx context.Context, prefix string, visit func(key string, value []byte)) error
}

func (c *grpcClient) EachValue(ctx context.Context, prefix string, visit func(string, []byte)) error {
	const pageSize = 100
	request := &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(prefix + "\xff"), Limit: pageSize}
	for {
		page, err := pb.NewKVClient(c.conn).Range(ctx, request, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		if err != nil {
			return err
		}
		for _, kv := range page.Kvs {
			visit(string(kv.Key), kv.Value)
			request.Key = []byte(string(kv.Key) + "\x00")
		}
		if !page.More {
			return nil
		}
	}
}
