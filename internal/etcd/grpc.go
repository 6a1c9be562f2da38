package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// window is fixed, since gRPC would measure the link with a ping after each reply. It suits a snapshot.
const window = 16 << 20

type grpcClient struct {
	conn        *grpc.ClientConn
	cluster     pb.ClusterClient
	maintenance pb.MaintenanceClient
	served      atomic.Pointer[x509.Certificate]
	// broken is why the latest connection attempt failed. gRPC keeps only its text.
	broken atomic.Pointer[error]
}

// Connect returns a client for the member at the end of dial, whose certificate must be valid
// for serverName. A nil tlsConfig means plain text.
func Connect(dial probe.DialFunc, serverName string, tlsConfig *tls.Config) (Client, error) {
	c := &grpcClient{}
	security := insecure.NewCredentials()
	if tlsConfig != nil {
		security = watchedTLS{credentials.NewTLS(tlsConfig), c}
	}
	conn, err := grpc.NewClient("passthrough:///etcd",
		grpc.WithAuthority(net.JoinHostPort(serverName, "2379")),
		grpc.WithTransportCredentials(security),
		grpc.WithDisableRetry(),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window),
		grpc.WithUnaryInterceptor(c.explain),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := dial(ctx)
			c.broken.Store(&err)
			return conn, err
		}))
	if err != nil {
		return nil, err
	}
	c.conn = conn
	c.cluster = pb.NewClusterClient(conn)
	c.maintenance = pb.NewMaintenanceClient(conn)
	return c, nil
}

// watchedTLS notes each handshake's certificate and error.
type watchedTLS struct {
	credentials.TransportCredentials
	client *grpcClient
}

func (w watchedTLS) ClientHandshake(
	ctx context.Context, authority string, raw net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := w.TransportCredentials.ClientHandshake(ctx, authority, raw)
	w.client.broken.Store(&err)
	rejected := probe.RejectedCertificate(err)
	if secured, ok := info.(credentials.TLSInfo); ok {
		w.client.served.Store(secured.State.PeerCertificates[0])
	} else if rejected != nil {
		w.client.served.Store(rejected)
	}
	return conn, info, err
}

func (c *grpcClient) explain(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if err == nil {
		return nil
	}
	broken := c.broken.Load()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case status.Code(err) == codes.Unavailable && broken != nil && *broken != nil:
		return *broken
	}
	return rpctypes.Error(err)
}

func (c *grpcClient) Status(ctx context.Context) (*pb.StatusResponse, error) {
	return c.maintenance.Status(ctx, &pb.StatusRequest{})
}

func (c *grpcClient) Members(ctx context.Context, quorum bool) ([]*pb.Member, error) {
	if quorum {
		// etcd 3.4 lists members without a quorum even when asked for one, so read a key.
		// A denial comes after the quorum round, and is proof enough.
		_, err := pb.NewKVClient(c.conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
		if err != nil && !errors.Is(err, rpctypes.ErrPermissionDenied) {
			return nil, err
		}
	}
	list, err := c.cluster.MemberList(ctx, &pb.MemberListRequest{})
	return list.GetMembers(), err
}

func (c *grpcClient) Hash(ctx context.Context, revision int64) (*pb.HashKVResponse, error) {
	return c.maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: revision})
}

func (c *grpcClient) AddLearner(ctx context.Context, peerURLs []string) error {
	_, err := c.cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: peerURLs, IsLearner: true})
	return err
}

func (c *grpcClient) Promote(ctx context.Context, id cluster.ID) error {
	_, err := c.cluster.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(id)})
	return err
}

func (c *grpcClient) Remove(ctx context.Context, id cluster.ID) error {
	_, err := c.cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
	return err
}

func (c *grpcClient) MoveLeader(ctx context.Context, to cluster.ID) error {
	_, err := c.maintenance.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(to)})
	return err
}

func (c *grpcClient) Defragment(ctx context.Context) error {
	_, err := c.maintenance.Defragment(ctx, &pb.DefragmentRequest{})
	return err
}

func (c *grpcClient) Compact(ctx context.Context, revision int64) error {
	_, err := pb.NewKVClient(c.conn).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	return err
}

func (c *grpcClient) Disarm(ctx context.Context) error {
	active, err := c.maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	if err != nil {
		return err
	}
	for _, alarm := range active.Alarms {
		request := &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm}
		if _, err := c.maintenance.Alarm(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

func (c *grpcClient) Snapshot(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.maintenance.Snapshot(ctx, &pb.SnapshotRequest{})
	if err != nil {
		return err
	}
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := w.Write(part.Blob); err != nil {
			return err
		}
	}
}

func (c *grpcClient) Served() *x509.Certificate { return c.served.Load() }

func (c *grpcClient) Close() { go func() { _ = c.conn.Close() }() } // It waits for a peer that may be gone.
