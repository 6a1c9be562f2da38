package etcd

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// RunFunc runs a process where etcd's certificates are, and returns its output.
// A readOnly process may be started more than once.
type RunFunc func(ctx context.Context, readOnly bool, args ...string) ([]byte, error)

// Etcdctl is a Client that runs etcdctl beside a member, so that no key leaves its node.
type Etcdctl struct {
	Run RunFunc
	// URL is the member to ask, which need not be the one in whose pod etcdctl runs.
	URL string
	// CAFile, CertFile and KeyFile are paths in the pod.
	CAFile, CertFile, KeyFile string
}

func (e Etcdctl) call(ctx context.Context, readOnly bool, args ...string) ([]byte, error) {
	command := []string{
		"etcdctl", "--endpoints=" + e.URL, "--cacert=" + e.CAFile, "--cert=" + e.CertFile, "--key=" + e.KeyFile,
	}
	if deadline, ok := ctx.Deadline(); ok {
		// etcdctl must time out before we do, since only its error tells an unresponsive member from a slow exec.
		limit := max(time.Until(deadline)*3/4, 100*time.Millisecond).Round(time.Millisecond).String()
		command = append(command, "--dial-timeout="+limit, "--command-timeout="+limit)
	}
	out, err := e.Run(ctx, readOnly, append(command, args...)...)
	var route *probe.RouteError
	if err == nil || errors.As(err, &route) {
		return out, err
	}
	return nil, EtcdctlCause(err)
}

// EtcdctlCause picks the cause out of etcdctl's standard error. Its last line often says only
// "context deadline exceeded", while a log line before it has the reason.
func EtcdctlCause(stderr error) error {
	var last string
	for line := range strings.Lines(stderr.Error()) {
		var entry struct{ Error string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Error != "" {
			return errors.New(entry.Error)
		}
		text, ok := strings.CutPrefix(line, "Error: ")
		if ok || last == "" {
			last = strings.TrimSpace(text)
		}
	}
	if strings.Contains(last, "unknown flag") || strings.Contains(last, "no such file") {
		return &probe.RouteError{Err: errors.New("etcdctl: " + last)}
	}
	return errors.New(last)
}

func (e Etcdctl) read(ctx context.Context, into any, args ...string) error {
	out, err := e.call(ctx, true, append(args, "--write-out=json")...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(out, into); err != nil {
		return &probe.RouteError{Err: fmt.Errorf("etcdctl %s printed no JSON: %w", args[0], err)}
	}
	return nil
}

func (e Etcdctl) change(ctx context.Context, args ...string) error {
	_, err := e.call(ctx, false, args...)
	return err
}

var errNoResult = errors.New("etcdctl printed no result")

// Status implements [Client].
func (e Etcdctl) Status(ctx context.Context) (*pb.StatusResponse, error) {
	var rows []struct{ Status *pb.StatusResponse }
	if err := e.read(ctx, &rows, "endpoint", "status"); err != nil {
		return nil, err
	}
	if len(rows) != 1 || rows[0].Status == nil {
		return nil, &probe.RouteError{Err: errNoResult}
	}
	return rows[0].Status, nil
}

// StatusOf asks several members in one run, and returns their answers by URL, or none if any fails.
func (e Etcdctl) StatusOf(ctx context.Context, urls []string) map[string]*pb.StatusResponse {
	var rows []struct {
		Endpoint string
		Status   *pb.StatusResponse
	}
	e.URL = strings.Join(urls, ",")
	if e.read(ctx, &rows, "endpoint", "status") != nil {
		return nil
	}
	statuses := map[string]*pb.StatusResponse{}
	for _, row := range rows {
		statuses[row.Endpoint] = row.Status
	}
	return statuses
}

// Members implements [Client]. Listing is a quorum read unless told otherwise, which saves an exec.
// etcdctl 3.5 cannot be told otherwise.
func (e Etcdctl) Members(ctx context.Context, quorum bool) ([]*pb.Member, error) {
	args := []string{"member", "list"}
	if !quorum {
		args = append(args, "--consistency=s")
	}
	var list pb.MemberListResponse
	err := e.read(ctx, &list, args...)
	return list.Members, err
}

// Hash implements [Client].
func (e Etcdctl) Hash(ctx context.Context, revision int64) (*pb.HashKVResponse, error) {
	var rows []struct{ HashKV *pb.HashKVResponse }
	if err := e.read(ctx, &rows, "endpoint", "hashkv", "--rev="+strconv.FormatInt(revision, 10)); err != nil {
		return nil, err
	}
	if len(rows) != 1 || rows[0].HashKV == nil {
		return nil, &probe.RouteError{Err: errNoResult}
	}
	return rows[0].HashKV, nil
}

// AddLearner implements [Client]. etcdctl demands a name and does not store it.
func (e Etcdctl) AddLearner(ctx context.Context, peerURLs []string) error {
	return e.change(ctx, "member", "add", "learner", "--learner", "--peer-urls="+strings.Join(peerURLs, ","))
}

// Promote implements [Client].
func (e Etcdctl) Promote(ctx context.Context, id cluster.ID) error {
	return e.change(ctx, "member", "promote", id.String())
}

// Remove implements [Client].
func (e Etcdctl) Remove(ctx context.Context, id cluster.ID) error {
	return e.change(ctx, "member", "remove", id.String())
}

// MoveLeader implements [Client].
func (e Etcdctl) MoveLeader(ctx context.Context, to cluster.ID) error {
	return e.change(ctx, "move-leader", to.String())
}

// Defragment implements [Client].
func (e Etcdctl) Defragment(ctx context.Context) error { return e.change(ctx, "defrag") }

// Compact implements [Client].
func (e Etcdctl) Compact(ctx context.Context, revision int64) error {
	return e.change(ctx, "compaction", "--physical", strconv.FormatInt(revision, 10))
}

// Disarm implements [Client].
func (e Etcdctl) Disarm(ctx context.Context) error { return e.change(ctx, "alarm", "disarm") }

// Served implements [Client].
func (Etcdctl) Served() *x509.Certificate { return nil }

// Close implements [Client].
func (Etcdctl) Close() {}
