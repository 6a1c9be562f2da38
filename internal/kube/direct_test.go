package kube

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

func TestMayGoDirect(t *testing.T) {
	const endpoint = "https://127.0.0.1:1"
	for name, test := range map[string]struct {
		config rest.Config
		want   bool
	}{
		"verified":   {rest.Config{Host: endpoint}, true},
		"unverified": {rest.Config{Host: endpoint, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, false},
		"plain text": {rest.Config{Host: "http://127.0.0.1:1"}, false},
		"a proxy":    {rest.Config{Host: endpoint, Proxy: http.ProxyURL(&url.URL{Scheme: "socks5", Host: "127.0.0.1:2"})}, false},
	} {
		api, err := New(&test.config)
		if err != nil {
			t.Fatal(err)
		}
		if got := api.AllowsDirectDial(); got != test.want {
			t.Errorf("%s: %t", name, got)
		}
	}
}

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
	server.TLS, server.EnableHTTP2, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}}, true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), chain
}

func probeOf(t *testing.T, address string, ca []byte) *Probe {
	api, err := New(&rest.Config{Host: "https://127.0.0.1:1", BearerToken: "secret", TLSClientConfig: rest.TLSClientConfig{CAData: ca}})
	if err != nil {
		t.Fatal(err)
	}
	probe, err := api.NodeProbe(probe.Direct(address))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(probe.Close)
	return probe
}

func TestOnlyAHealthyComponentIsVouchedFor(t *testing.T) {
	const condition = `{"conditions": [{"type": "Healthy", "status": %q}]}`
	replies := map[string]string{
		"scheduler":          fmt.Sprintf(condition, "True"),
		"controller-manager": fmt.Sprintf(condition, "False"),
		"unsure":             fmt.Sprintf(condition, "Unknown"),
		"denied":             `{"kind": "Status", "status": "Failure", "code": 403}`,
		"garbled":            "ok",
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/componentstatuses/{name}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, replies[r.PathValue("name")])
	})
	address, ca := node(t, mux.ServeHTTP)
	probe := probeOf(t, address, ca)
	for name := range replies {
		if got := probe.Vouches(t.Context(), "kube-"+name); got != (name == "scheduler") {
			t.Errorf("%s: %t", name, got)
		}
	}
}

func TestAStrangerAtANodesAddressGetsNoTokenAndNoSay(t *testing.T) {
	var requests atomic.Int32
	stranger, itsCA := node(t, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	_, ourCA := node(t, nil)
	if answer, _ := probeOf(t, stranger, ourCA).Ask(t.Context()); Replied(answer) || requests.Load() > 0 {
		t.Errorf("%+v, after %d requests", answer, requests.Load())
	}
	if answer, _ := probeOf(t, stranger, itsCA).Ask(t.Context()); !Replied(answer) {
		t.Errorf("with its own CA: %+v", answer)
	}
}
