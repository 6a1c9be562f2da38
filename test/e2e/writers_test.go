//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const (
	// writeTimeout outlasts etcd's own, so that a write which etcd has dropped ends in etcd's error. That comes after
	// 5 s and two election timeouts, which is 15 s with the installers' setting for an external etcd.
	writeTimeout = 20 * time.Second
	// writeLimit bounds the load even if nobody stops it.
	writeLimit = 20 * time.Minute
)

// origin is a place from which some writers reach the API. Half of them keep their connection, and half make a new
// one for every write.
type origin struct {
	name, server string
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
	writers      int
	// every is the time from the start of a writer's write to the start of its next.
	every time.Duration
	// slow sends each write to the lab's slow webhook.
	slow bool
}

// writers are clients that create ConfigMaps and never retry.
type writers struct {
	rig
	kubeconfig, namespace string
	origins               []origin
	began                 time.Time
	halt                  func()

	mu sync.Mutex
	// acknowledged holds the names of writes. Each begins with its origin's name and a dot.
	acknowledged []string
	failures     []failure
	// lastSuccess is when each writer began its latest acknowledged write.
	lastSuccess map[string]time.Time
	// slowest is the longest that a write took, and slow counts those over a second. Both leave out the slow origins.
	slowest time.Duration
	slow    int
}

// write starts six writers at the kubeconfig's server, which is the balancer.
func (r rig) write(kubeconfig string) *writers {
	r.Helper()
	config, err := r.lab.RESTConfig(kubeconfig)
	r.must(err)
	return r.writeFrom(kubeconfig, origin{
		name: "balancer", server: config.Host, dial: r.lab.DialContext, writers: 6, every: 200 * time.Millisecond,
	})
}

// writeEverywhere starts writers on each route into a lived-in cluster. Together they write as often as those of write.
func (r rig) writeEverywhere() *writers {
	r.Helper()
	const (
		every    = 400 * time.Millisecond
		endpoint = "https://" + lab.EndpointName + ":6443"
		service  = "https://" + lab.ServiceEndpoint
		// So many that every apiserver is likely to have one of their requests in flight when it stops.
		slowWriters = 8
	)
	balancer := "https://" + lab.Endpoint(6443)
	operator, w1, w2 := r.lab.DialContext, r.lab.Host("w1").DialContext, r.lab.Host("w2").DialContext
	// The Service is used from w2, whose kube-proxy still hears of changes while cp1 is down.
	return r.writeFrom(r.lab.Kubeconfig(),
		origin{name: "balancer", server: balancer, dial: operator, writers: 4, every: every},
		origin{name: "w1", server: endpoint, dial: w1, writers: 2, every: every},
		origin{name: "w2", server: endpoint, dial: w2, writers: 2, every: every},
		origin{name: "service", server: service, dial: w2, writers: 4, every: every},
		origin{
			name: "slow-balancer", server: balancer, dial: operator,
			writers: slowWriters, every: lab.WebhookDelay, slow: true,
		},
		origin{
			name: "slow-service", server: service, dial: w2,
			writers: slowWriters, every: lab.WebhookDelay, slow: true,
		})
}

func (r rig) writeFrom(kubeconfig string, origins ...origin) *writers {
	r.Helper()
	w := &writers{rig: r, kubeconfig: kubeconfig, namespace: "writes-" + rand.String(5), origins: origins}
	w.began = time.Now()
	w.lastSuccess = map[string]time.Time{}
	r.get("create namespace " + w.namespace + " --kubeconfig " + kubeconfig)
	config, err := r.lab.RESTConfig(kubeconfig)
	r.must(err)
	ctx, cancel := context.WithTimeout(context.Background(), writeLimit)
	var all sync.WaitGroup
	w.halt = func() { cancel(); all.Wait() }
	r.Cleanup(w.halt)
	for _, from := range origins {
		for i := range from.writers {
			client, err := from.client(config, i%2 == 0)
			r.must(err)
			all.Go(func() { w.keepWriting(ctx, client, from, i) })
		}
	}
	return w
}

func (o origin) client(config *rest.Config, keepsConnection bool) (*http.Client, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	if !keepsConnection {
		tlsConfig.NextProtos = []string{"http/1.1"}
	}
	client := &http.Client{Timeout: writeTimeout, Transport: &http.Transport{
		TLSClientConfig:   tlsConfig,
		DialContext:       o.dial,
		ForceAttemptHTTP2: keepsConnection,
		DisableKeepAlives: !keepsConnection,
	}}
	if o.slow {
		client.Timeout += lab.WebhookDelay
	}
	return client, nil
}

// keepWriting lets a write that is in flight when ctx ends finish. An origin's first writer always writes once.
func (w *writers) keepWriting(ctx context.Context, client *http.Client, from origin, writer int) {
	defer client.CloseIdleConnections()
	// An origin's writers start at intervals, so that its writes are evenly spread.
	pause := from.every * time.Duration(writer) / time.Duration(from.writers)
	for n := 0; ; n++ {
		if pause > 0 {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
		}
		name := fmt.Sprintf("%s.%d-%d", from.name, writer, n)
		began := time.Now()
		err := w.create(client, from, name)
		w.record(from, name, began, err)
		if ctx.Err() != nil {
			return
		}
		pause = from.every - time.Since(began)
	}
}

func (w *writers) create(client *http.Client, from origin, name string) error {
	url := from.server + "/api/v1/namespaces/" + w.namespace + "/configmaps"
	configMap := fmt.Sprintf(`{"metadata":{"name":%q,"labels":{%q:"%t"}}}`, name, lab.SlowLabel, from.slow)
	response, err := client.Post(url, "application/json", strings.NewReader(configMap))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode == http.StatusCreated {
		return err
	}
	var status struct{ Message string }
	_ = json.Unmarshal(body, &status)
	return fmt.Errorf("HTTP %d: %s", response.StatusCode, status.Message)
}

func (w *writers) record(from origin, name string, began time.Time, err error) {
	took := time.Since(began)
	if from.slow && err == nil && took < lab.WebhookDelay {
		err = fmt.Errorf("it took only %s, so it cannot have met the slow webhook", took)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !from.slow {
		w.slowest = max(w.slowest, took)
		if took > time.Second {
			w.slow++
			w.Logf("%s at %s took %s", name, began.Format(clockFormat), took)
		}
	}
	if err != nil {
		inFlight := period{from: began, to: began.Add(took)}
		w.failures = append(w.failures, failure{name: name, origin: from.name, inFlight: inFlight, err: err})
		return
	}
	w.acknowledged = append(w.acknowledged, name)
	writer := name[:strings.LastIndex(name, "-")]
	w.lastSuccess[writer] = began
}

func countFrom(origin string, writes []string) int {
	count := 0
	for _, write := range writes {
		if strings.HasPrefix(write, origin+".") {
			count++
		}
	}
	return count
}

// failedFrom counts an origin's failed writes so far.
func (w *writers) failedFrom(origin string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	count := 0
	for _, f := range w.failures {
		if f.origin == origin {
			count++
		}
	}
	return count
}

// stop ends the load, and demands that each origin has written and that every acknowledged write can be read back.
func (w *writers) stop() *writers {
	w.Helper()
	w.halt()
	w.Logf("writes: %d acknowledged, %d failed, the slowest in %s",
		len(w.acknowledged), len(w.failures), w.slowest.Round(time.Millisecond))
	for _, from := range w.origins {
		acknowledged := countFrom(from.name, w.acknowledged)
		if len(w.origins) > 1 {
			w.Logf("  from %s: %d acknowledged, %d failed", from.name, acknowledged, w.failedFrom(from.name))
		}
		if acknowledged == 0 {
			w.Fatalf("no write from %s succeeded:\n%s", from.name, firstLines(w.failures))
		}
	}
	stored := map[string]bool{}
	listing := w.get("get configmaps -o name --chunk-size=0 -n " + w.namespace + " --kubeconfig " + w.kubeconfig)
	for name := range strings.FieldsSeq(listing) {
		stored[strings.TrimPrefix(name, "configmap/")] = true
	}
	for _, name := range w.acknowledged {
		if !stored[name] {
			w.Fatalf("write %s was acknowledged, and is gone", name)
		}
	}
	return w
}

func firstLines(failures []failure) string {
	var lines []string
	for _, f := range failures[:min(len(failures), 20)] {
		lines = append(lines, f.String())
	}
	return strings.Join(lines, "\n")
}

// settled gives the balancer's monitor and the writers a moment to show a late effect.
func (w *writers) settled() *writers {
	w.Helper()
	time.Sleep(2 * time.Second)
	return w.stop()
}
