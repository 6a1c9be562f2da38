package leasestore

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// leaseServer keeps one Lease as an apiserver does.
type leaseServer struct {
	t   *testing.T
	url string

	mu      sync.Mutex
	lease   *coordinationv1.Lease
	version int
	// ahead is how far its clock is from ours.
	ahead time.Duration
	// loseReply has the next write take effect, and be answered with a gateway's timeout.
	loseReply bool
	// onRead runs after each read.
	onRead func()
}

func newLeaseServer(t *testing.T) *leaseServer {
	s := &leaseServer{t: t, onRead: func() {}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *leaseServer) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// store is a new process's view of the Lease.
func (s *leaseServer) store() *Store {
	api, err := kube.New(&rest.Config{Host: s.url})
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(api.Close)
	st := InCluster(api)
	st.Identity = "second"
	return st
}

func (s *leaseServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	code, reason := s.handle(r.Method, body)
	if r.Method != http.MethodGet && s.loseReply {
		code, reason, s.loseReply = http.StatusGatewayTimeout, metav1.StatusReasonTimeout, false
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Date", time.Now().Add(s.ahead).UTC().Format(http.TimeFormat))
	w.WriteHeader(code)
	if reason != "" {
		_ = json.NewEncoder(w).Encode(metav1.Status{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure,
			Code: int32(code), Reason: reason,
		})
	} else if s.lease != nil {
		_ = json.NewEncoder(w).Encode(s.lease)
	}
	if r.Method == http.MethodGet {
		s.onRead()
	}
}

func (s *leaseServer) handle(method string, body []byte) (int, metav1.StatusReason) {
	switch {
	case s.lease == nil && method != http.MethodPost:
		return http.StatusNotFound, metav1.StatusReasonNotFound
	case s.lease != nil && method == http.MethodPost:
		return http.StatusConflict, metav1.StatusReasonAlreadyExists
	case method == http.MethodGet:
		return http.StatusOK, ""
	}
	sent, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	switch sent := sent.(type) {
	case *metav1.DeleteOptions:
		only := sent.Preconditions
		if only != nil && only.ResourceVersion != nil && *only.ResourceVersion != s.lease.ResourceVersion {
			return http.StatusConflict, metav1.StatusReasonConflict
		}
		s.lease = nil
	case *coordinationv1.Lease:
		if s.lease != nil && sent.ResourceVersion != s.lease.ResourceVersion {
			return http.StatusConflict, metav1.StatusReasonConflict
		}
		s.lease = sent
		s.bump()
	default:
		s.t.Errorf("%s of %T: %v", method, sent, err)
	}
	return http.StatusOK, ""
}

func (s *leaseServer) bump() {
	s.version++
	s.lease.ResourceVersion = strconv.Itoa(s.version)
}
