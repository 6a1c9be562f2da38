//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkGuard times the eviction of a pod that has not opted in, in a namespace that the webhook
// covers and in one that it does not. They are dry runs, which take the same path but delete nothing.
func BenchmarkGuard(tb *testing.B) {
	const rounds = 3000
	b := newBench(tb, up(tb, lab.Workers).lab)
	b.deployGuard()
	b.get("patch validatingwebhookconfiguration kubectl-cp-guard --type json", "-p",
		`[{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions/0/values/-","value":"unguarded"}]`)
	namespaces := []string{"guarded", "unguarded"}
	image := b.pauseImage("w1")
	for _, namespace := range namespaces {
		b.get("create namespace " + namespace)
		b.get("create deployment bystander --image " + image + " -n " + namespace)
		b.get("rollout status deployment/bystander --timeout 1m -n " + namespace)
	}
	config, err := b.lab.RESTConfig(b.lab.Kubeconfig())
	b.must(err)
	client, err := rest.HTTPClientFor(config)
	b.must(err)
	evict := func(namespace string) func() time.Duration {
		pod := b.get("get pods -o jsonpath={.items[0].metadata.name} -n " + namespace)
		url := fmt.Sprintf("%s/api/v1/namespaces/%s/pods/%s/eviction?dryRun=All", config.Host, namespace, pod)
		eviction := fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, pod)
		return func() time.Duration {
			time.Sleep(5 * time.Millisecond)
			began := time.Now()
			response, err := client.Post(url, "application/json", strings.NewReader(eviction))
			b.must(err)
			body, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if response.StatusCode != http.StatusCreated {
				b.Fatalf("HTTP %d: %s", response.StatusCode, body)
			}
			return time.Since(began)
		}
	}
	before := b.reviews()
	samples := alternate(rounds, evict(namespaces[0]), evict(namespaces[1]))
	b.equal("evictions that the guard answered", b.reviews()-before, 1+rounds)
	for name, at := range map[string]int{"median": rounds / 2, "p99": rounds * 99 / 100} {
		b.milliseconds("guarded-"+name, samples[0][at])
		b.milliseconds("unguarded-"+name, samples[1][at])
		b.milliseconds("added-"+name, samples[0][at]-samples[1][at])
	}
}

// reviews counts the guard's answers, as the apiserver saw them.
func (b bench) reviews() (count int) {
	const metric = "apiserver_admission_webhook_request_total"
	counter := regexp.MustCompile(metric + `\{code="200",name="evictions.guard[^}]*\} (\d+)`)
	for _, match := range counter.FindAllStringSubmatch(b.get("get --raw /metrics"), -1) {
		n, _ := strconv.Atoi(match[1])
		count += n
	}
	return count
}
