package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/cli"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
)

const previewedPolicy = `apiVersion: kubectl-cp/v1
kind: HandoverPolicy
replicas: {kind: Store, field: spec.size, removes: none}
safe:
  command: [store-admin, --wait, yes, --api, 1.10, "{{from.ip}}", "two words", "\e[2J"]
transfer:
  in: to
  command: [sh, -c, "set -e\nmove {{from.name}} {{to.name}}"]
transferred:
  http: {port: 8080, path: "/left/{{from.name}}", token: {secret: admin, key: token}}
  expect: ^0$
`

// storeAPI has one pod on w1, whose custom resource has opted in. It fails the test on any write.
func storeAPI(t *testing.T) (kubeconfig string) {
	policy, _ := json.Marshal(previewedPolicy)
	const pod = `{"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "w1"}, "status": {"podIP": "10.0.0.7"},
		"metadata": {"name": "store-0", "namespace": "shop", "uid": "p", "ownerReferences": [
			{"apiVersion": "shop.invalid/v1", "kind": "Store", "name": "main", "uid": "s", "controller": true}]}}`
	replies := map[string]string{
		"w1":      `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w1"}}`,
		"pods":    `{"apiVersion": "v1", "kind": "PodList", "items": [` + pod + `]}`,
		"store-0": pod,
		"v1": `{"apiVersion": "v1", "kind": "APIResourceList",
			"resources": [{"name": "stores", "kind": "Store"}]}`,
		"moves": `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml": ` + string(policy) + `}}`,
		"main": `{"apiVersion": "shop.invalid/v1", "kind": "Store", "spec": {"size": 1},
			"metadata": {"name": "main", "uid": "s", "annotations": {"kubectl-cp/handover": "moves"}}}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("a dry run sent %s %s", r.Method, r.URL)
		}
		reply, ok := replies[path.Base(r.URL.Path)]
		if !ok {
			fakeAPI("managed")(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, reply)
	}))
	t.Cleanup(server.Close)
	kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	text := "current-context: t\ncontexts: [{name: t, context: {cluster: c}}]\n" +
		fmt.Sprintf("clusters: [{name: c, cluster: {server: %q}}]", server.URL)
	err := os.WriteFile(kubeconfig, []byte(text), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return kubeconfig
}

func TestADrainsDryRunPrintsEachCommand(t *testing.T) {
	kubeconfig := storeAPI(t)
	forPeople := []string{
		"safe, in from:\n      store-admin --wait yes --api 1.10 10.0.0.7 'two words' '\\x1b[2J'\n",
		"transfer, in to:\n      sh -c 'set -e\n      move store-0 {{to.name}}'\n",
		"with the token in the Secret admin/token, expecting '^0$':\n      GET http://localhost:8080/left/store-0\n",
	}
	for format, wanted := range map[string][]string{
		"table": forPeople,
		"wide":  forPeople,
		"json":  {`"yes"`, `"1.10"`, `"set -e\nmove store-0 {{to.name}}"`, `"http://localhost:8080/left/store-0"`},
		"yaml":  {`- "yes"`, `- "1.10"`, "move store-0 {{to.name}}", "tokenFrom: admin/token"},
	} {
		var out strings.Builder
		args := []string{"kubectl-cp_drain", "w1", "--dry-run", "--kubeconfig", kubeconfig, "-o", format}
		code := cli.Run(t.Context(), args, ui.Terminal{In: strings.NewReader(""), Out: &out, Err: t.Output()})
		for _, want := range wanted {
			if code != 0 || !strings.Contains(out.String(), want) {
				t.Fatalf("-o %s: exit code %d, and no %q in\n%s", format, code, want, &out)
			}
		}
	}
}
