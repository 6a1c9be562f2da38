package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
)

// ErrNearQuota ends a download before it makes etcd refuse writes.
var ErrNearQuota = errors.New("the database is growing towards its quota")

// Streamer sends a member's database, followed by its SHA-256. A [Client] that speaks gRPC is one.
type Streamer interface {
	Snapshot(ctx context.Context, w io.Writer) error
}

// Transfer downloads one snapshot. It may take any time for as long as data arrives.
//
// etcd holds a read transaction until the last byte has left, and cannot reuse a page meanwhile, so
// the member's database grows with every write. One member that reaches its quota stops all writes.
type Transfer struct {
	Source Streamer
	// StallLimit is how long no byte may pass. Zero is no limit.
	StallLimit time.Duration
	// Size is that of the member's database before the download.
	Size int64
	// Quota is the member's quota. If it is above Size, Status is asked every Interval.
	Quota    int64
	Status   func(context.Context) (*pb.StatusResponse, error)
	Interval time.Duration
	// Progress, if set, is told how many bytes have arrived.
	Progress func(received int64)
}

// Copy writes the snapshot to w, and verifies its checksum. It returns how many bytes it passed to w,
// also when it fails. If w blocks, Copy can return while that write is still under way.
func (t Transfer) Copy(ctx context.Context, w io.Writer) (int64, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	progressed := func() {}
	if t.StallLimit > 0 {
		stall := time.AfterFunc(t.StallLimit, func() { cancel(fmt.Errorf("no data has moved for %s", t.StallLimit)) })
		defer stall.Stop()
		progressed = func() { stall.Reset(t.StallLimit) }
	}
	if t.Quota > t.Size {
		go func() { cancel(t.watchSize(ctx)) }()
	}

	var received atomic.Int64
	digest := trailingDigest{hash: sha256.New()}
	ended := make(chan error, 2)
	receive := func(data []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		total := received.Add(int64(len(data)))
		n, err := w.Write(data)
		if err != nil {
			cancel(err) // A source may hide why its writer failed.
			return n, err
		}
		progressed()
		if t.Progress != nil {
			t.Progress(total)
		}
		digest.add(data)
		if digest.matches() {
			// The checksum marks the end, so a source need not end its stream.
			ended <- nil
		}
		return n, nil
	}
	go func() {
		err := t.Source.Snapshot(ctx, writerFunc(receive))
		if err == nil {
			err = errors.New("the snapshot is damaged: it ends without a matching checksum")
		}
		ended <- err
	}()

	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return received.Load(), err
}

// watchSize returns once the database is too near its quota, or ctx has ended.
func (t Transfer) watchSize(ctx context.Context) error {
	// A database that is nearly full needs its snapshot most, and gets half of the room that is left.
	limit := max(t.Quota/10*9, t.Size+(t.Quota-t.Size)/2)
	for ctx.Err() == nil {
		clock.Sleep(ctx, t.Interval)
		statusCtx, cancel := context.WithTimeout(ctx, 10*time.Second)
		status, err := t.Status(statusCtx)
		cancel()
		if err == nil && status.DbSize > limit {
			return fmt.Errorf("%w, and fills %d%% of it", ErrNearQuota, status.DbSize*100/t.Quota)
		}
	}
	return nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// trailingDigest hashes a stream but for its last bytes, which may be the SHA-256 of the rest.
type trailingDigest struct {
	hash   hash.Hash
	hashed int64
	tail   []byte
}

func (d *trailingDigest) add(data []byte) {
	d.tail = append(d.tail, data...)
	excess := max(len(d.tail)-sha256.Size, 0)
	d.hash.Write(d.tail[:excess])
	d.hashed += int64(excess)
	d.tail = append(d.tail[:0], d.tail[excess:]...)
}

func (d *trailingDigest) matches() bool {
	return d.hashed > 0 && bytes.Equal(d.hash.Sum(nil), d.tail)
}
