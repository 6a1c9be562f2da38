//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
)

const (
	writerCount = 6
	writeEvery  = 200 * time.Millisecond
	// writeLimit bounds the load even if nobody stops it.
	writeLimit = 20 * time.Minute
)

// writers are clients that create ConfigMaps through the balancer and never retry. Half keep their
// connection, and half make a new one for every write.
type writers struct {
	rig
	kubeconfig, namespace string
	halt                  func()

	mu           sync.Mutex
	acknowledged []string
	failures     []string
	slowest      time.Duration
	// slow counts the writes that took over a second.
	slow int
}

func (r rig) write(kubeconfig string) *writers {
	r.Helper()
	w := &writers{rig: r, kubeconfig: kubeconfig, namespace: "writes-" + rand.String(5)}
	r.get("create namespace " + w.namespace + " --kubeconfig " + kubeconfig)
	config, err := r.lab.RESTConfig(kubeconfig)
	r.must(err)
	ctx, cancel := context.WithTimeout(context.Background(), writeLimit)
	var all sync.WaitGroup
	w.halt = func() { cancel(); all.Wait() }
	r.Cleanup(w.halt)
	for i := range writerCount {
		tlsConfig, err := rest.TLSConfigFor(config)
		r.must(err)
		keeps := i%2 == 0
		if !keeps {
			tlsConfig.NextProtos = []string{"http/1.1"}
		}
		transport := &http.Transport{TLSClientConfig: tlsConfig, DialContext: r.lab.DialContext, ForceAttemptHTTP2: keeps, DisableKeepAlives: !keeps}
		all.Go(func() {
			defer transport.CloseIdleConnections()
			time.Sleep(writeEvery * time.Duration(i) / writerCount)
			ticker := time.NewTicker(writeEvery)
			defer ticker.Stop()
			for n := 0; ctx.Err() == nil; n++ {
				w.create(&http.Client{Transport: transport, Timeout: 15 * time.Second}, config.Host, fmt.Sprintf("w%d-%d", i, n))
				<-ticker.C
			}
		})
	}
	return w
}

func (w *writers) create(client *http.Client, server, name string) {
	began := time.Now()
	response, err := client.Post(server+"/api/v1/namespaces/"+w.namespace+"/configmaps", "application/json", strings.NewReader(`{"metadata":{"name":"`+name+`"}}`))
	if err == nil {
		var body []byte
		body, err = io.ReadAll(response.Body)
		if _ = response.Body.Close(); err == nil && response.StatusCode != http.StatusCreated {
			var status struct{ Message string }
			_ = json.Unmarshal(body, &status)
			err = fmt.Errorf("HTTP %d: %s", response.StatusCode, status.Message)
		}
	}
	took := time.Since(began)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.slowest = max(w.slowest, took); took > time.Second {
		w.slow++
		w.Logf("%s %s took %s", began.Format("15:04:05.000"), name, took)
	}
	if err != nil {
		w.failures = append(w.failures, fmt.Sprintf("%s %s: %v", began.Format("15:04:05.000"), name, err))
		return
	}
	w.acknowledged = append(w.acknowledged, name)
}

// stop ends the load, and demands that every acknowledged write can be read back.
func (w *writers) stop() *writers {
	w.Helper()
	w.halt()
	w.Logf("writes: %d acknowledged, %d failed, the slowest in %s", len(w.acknowledged), len(w.failures), w.slowest.Round(time.Millisecond))
	if len(w.acknowledged) == 0 {
		w.Fatalf("no write succeeded: %v", w.failures)
	}
	stored := map[string]bool{}
	for name := range strings.FieldsSeq(w.get("get configmaps -o name --chunk-size=0 -n " + w.namespace + " --kubeconfig " + w.kubeconfig)) {
		stored[strings.TrimPrefix(name, "configmap/")] = true
	}
	for _, name := range w.acknowledged {
		if !stored[name] {
			w.Fatalf("write %s was acknowledged, and is gone", name)
		}
	}
	return w
}

// settled gives the balancer's monitor and the writers a moment to show a late effect.
func (w *writers) settled() *writers {
	w.Helper()
	time.Sleep(2 * time.Second)
	return w.stop()
}

// disruptions counts the moments at which etcd or an apiserver can itself turn a write away, however
// carefully it is treated. Each lasts a millisecond or so; docs/balancer.md has them.
type disruptions struct{ leaderMoves, apiServerStops, closedAtBalancer int }

// noneDropped demands that no write failed, but for one at each of those moments, with that moment's own error.
func (w *writers) noneDropped(d disruptions) {
	w.Helper()
	failures := slices.Clone(w.failures)
	excuse := func(times int, causes ...string) {
		failures = slices.DeleteFunc(failures, func(failure string) bool {
			if times == 0 || !slices.ContainsFunc(causes, func(cause string) bool { return strings.Contains(failure, cause) }) {
				return false
			}
			times--
			w.Log("excused: " + failure)
			return true
		})
	}
	// On a busy machine a move can outlast the gap between two writers.
	excuse(2*d.leaderMoves, "etcdserver: request timed out", "raft proposal dropped")
	excuse(d.apiServerStops, "HTTP 503: apiserver is shutting down")
	excuse(d.closedAtBalancer, "unexpected EOF")
	if len(failures) > 0 {
		w.Errorf("%d writes failed:\n%s", len(failures), strings.Join(failures[:min(len(failures), 20)], "\n"))
	}
}

func (w *writers) noneFailed() { w.Helper(); w.noneDropped(disruptions{}) }
