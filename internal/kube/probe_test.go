package kube

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// node serves handler under an apiserver's name, with a CA of its own.
func node(t *testing.T, handler http.HandlerFunc) (address string, ca []byte) {
	chain, key, err := certutil.GenerateSelfSignedCertKey(apiServerName, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), chain
}

func probeOf(t *testing.T, address string, ca []byte) *Probe {
	api, err := New(&rest.Config{
		Host:            "https://127.0.0.1:1",
		BearerToken:     "secret",
		TLSClientConfig: rest.TLSClientConfig{CAData: ca},
	})
	if err != nil {
		t.Fatal(err)
	}
	probe, err := api.APIServerProbe(probe.Direct(address))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(probe.Close)
	return probe
}

func TestAnUnverifiedServerGetsNoTokenAndIsNotBelieved(t *testing.T) {
	var requests atomic.Int32
	stranger, itsCA := node(t, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	_, ourCA := node(t, nil)
	answer, _ := probeOf(t, stranger, ourCA).Ask(t.Context())
	if Replied(answer) || requests.Load() > 0 {
		t.Errorf("%+v, after %d requests", answer, requests.Load())
	}
	answer, _ = probeOf(t, stranger, itsCA).Ask(t.Context())
	if !Replied(answer) {
		t.Errorf("with its own CA: %+v", answer)
	}
}
