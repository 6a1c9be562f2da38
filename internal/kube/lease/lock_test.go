package lease

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/kubetest"
)

// server keeps one Lease, and compares resourceVersions as an apiserver does.
type server struct {
	mu      sync.Mutex
	lease   *coordinationv1.Lease
	version int
	// loseReplies and loseWrites are how many of the next writes time out after, or before, they take effect.
	loseReplies, loseWrites int
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	code := s.handle(r)
	if r.Method != http.MethodGet && s.loseReplies > 0 {
		s.loseReplies--
		code = http.StatusGatewayTimeout
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	if code == http.StatusOK && s.lease != nil {
		_ = json.NewEncoder(w).Encode(s.lease)
	}
}

func (s *server) handle(r *http.Request) int {
	var sent struct {
		coordinationv1.Lease
		Preconditions *metav1.Preconditions
	}
	_ = json.NewDecoder(r.Body).Decode(&sent)
	if sent.Preconditions != nil {
		sent.ResourceVersion = *sent.Preconditions.ResourceVersion
	}
	switch {
	case s.lease == nil && r.Method != http.MethodPost:
		return http.StatusNotFound
	case r.Method == http.MethodGet:
	case s.loseWrites > 0:
		s.loseWrites--
		return http.StatusGatewayTimeout
	case s.lease != nil && sent.ResourceVersion != s.lease.ResourceVersion:
		return http.StatusConflict
	case r.Method == http.MethodDelete:
		s.lease = nil
	default:
		s.version++
		s.lease = &sent.Lease
		s.lease.ResourceVersion = strconv.Itoa(s.version)
	}
	return http.StatusOK
}

type fixture struct {
	*testing.T
	server *server
	client Client
}

// run runs a test on a fake clock.
func run(t *testing.T, test func(f fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{T: t, server: &server{}}
		config := kubetest.Serve(t, f.server)
		config.ContentType = "application/json"
		api, err := kube.New(config)
		f.want(err, nil)
		t.Cleanup(api.Close)
		f.client = Client{
			API:            api,
			Meta:           metav1.ObjectMeta{Namespace: "shop", Name: "lock"},
			Duration:       10 * time.Second,
			RequestTimeout: time.Second,
			WriteTimeout:   3 * time.Second,
		}
		test(f)
	})
}

func (f fixture) want(got, want error) {
	f.Helper()
	if !errors.Is(got, want) {
		f.Fatalf("got %v, want %v", got, want)
	}
}

func (f fixture) lose(replies, writes int) {
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	f.server.loseReplies = replies
	f.server.loseWrites = writes
}

func (f fixture) get() *coordinationv1.Lease {
	lease, err := f.client.Get(f.Context())
	f.want(err, nil)
	return lease
}

func (f fixture) acquire(identity string) *Lock {
	defer time.Sleep(time.Millisecond) // On the fake clock, the next write would have the same renewal time.
	lock, err := f.client.Acquire(f.Context(), f.get(), identity, nil)
	f.want(err, nil)
	return lock
}

func TestALostReplyIsNoFailure(t *testing.T) {
	run(t, func(f fixture) {
		f.lose(1, 0)
		lock := f.acquire("a")
		f.lose(1, 0)
		f.want(lock.Renew(f.Context(), nil), nil)
		f.lose(1, 0)
		f.want(lock.Delete(f.Context()), nil)
		if f.get() != nil {
			f.Error("the Lease is still there")
		}
	})
}

func TestAFailedWriteIsStoredByTheNextRenewal(t *testing.T) {
	run(t, func(f fixture) {
		lock := f.acquire("a")
		f.lose(0, 2)
		if lock.Renew(f.Context(), map[string]string{"record": "1"}) == nil {
			f.Fatal("a write that failed twice passed")
		}
		f.want(lock.Renew(f.Context(), nil), nil)
		if f.get().Annotations["record"] != "1" {
			f.Error("the record is missing")
		}
	})
}

func TestAnEarlierLockCannotOverwriteALaterOne(t *testing.T) {
	for _, identity := range []string{"a", "b"} {
		run(t, func(f fixture) {
			earlier := f.acquire("a")
			seen := f.get()
			later := f.acquire(identity)
			f.want(earlier.Renew(f.Context(), nil), ErrLost)
			f.want(earlier.Delete(f.Context()), ErrLost)
			f.want(earlier.Release(f.Context()), nil)
			_, err := f.client.Acquire(f.Context(), seen, "a", nil)
			conflict, ok := errors.AsType[*ConflictError](err)
			if !ok || Holder(conflict.Current) != identity {
				f.Errorf("acquiring a Lease that has changed: %v", err)
			}
			f.want(later.Renew(f.Context(), nil), nil)
		})
	}
}

func TestALockExpiresUnlessItIsKeptAlive(t *testing.T) {
	run(t, func(f fixture) {
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		f.want(f.acquire("a").KeepAlive(ctx, 7*time.Second), context.DeadlineExceeded)
		if !f.client.Held(f.get()) {
			f.Error("it expired despite the renewals")
		}
		time.Sleep(f.client.Duration)
		if f.client.Held(f.get()) {
			f.Error("it has not expired")
		}
	})
}
