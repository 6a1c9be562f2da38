package cli_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kubectlcp/kubectl-cp/internal/cli"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
)

func TestMain(m *testing.M) {
	programs := map[string]func(){}
	for _, name := range []string{
		"kubectl-cp_health", "kubectl-cp_scale", "kubectl-cp_rollout", "kubectl-cp_drain", "kubectl-cp_etcd",
		"kubectl-cp_lb", "kubectl-cp_upgrade", "kubectl_complete-cp_upgrade", "clusterctl-cp", "clusterctl-cp_health",
		"kubectl_complete-cp_health", "kubectl_complete-cp_scale", "kubectl_complete-cp_etcd", "kubectl_complete-cp_lb",
	} {
		programs[name] = func() {
			os.Exit(cli.Run(context.Background(), os.Args, ui.Terminal{
				In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Env: os.Environ(),
			}))
		}
	}
	testscript.Main(m, programs)
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/script",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "api": api},
	})
}

// exits CODE PROGRAM ARG... runs a program that must end with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	exit, ok := err.(interface{ ExitCode() int })
	if ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// api managed|unready|forbidden|unauthorized|closed starts an API of that kind, and points KUBECONFIG at it.
func api(ts *testscript.TestScript, _ bool, args []string) {
	server := httptest.NewServer(fakeAPI(args[0]))
	ts.Defer(server.Close)
	if args[0] == "closed" {
		server.Close()
	}
	const kubeconfig = "{current-context: test, contexts: [{name: test, context: {cluster: c}}], clusters: " +
		"[{name: c, cluster: {server: %q}}]}"
	ts.Setenv("KUBECONFIG", ts.MkAbs("kubeconfig"))
	ts.Check(os.WriteFile(ts.MkAbs("kubeconfig"), fmt.Appendf(nil, "---\n"+kubeconfig, server.URL), 0o600))
}

func fakeAPI(kind string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply := func(code int, format string, args ...any) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(code)
			_, _ = fmt.Fprintf(w, format, args...)
		}
		const status = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", ` +
			`"code": %d, "reason": %q, "message": %q}`
		resource := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
		list := map[string]string{"nodes": "NodeList", "pods": "PodList"}[resource]
		switch {
		case kind == "unauthorized":
			reply(401, status, 401, "Unauthorized", "Unauthorized")
		case resource == "readyz" && kind == "unready":
			reply(500, "[-]etcd failed: reason withheld\n")
		case resource == "readyz":
			reply(200, "ok")
		case list != "" && kind == "forbidden":
			reply(403, status, 403, "Forbidden", `User "ana" cannot list resource "`+resource+`" in API group ""`)
		case list != "":
			reply(200, `{"apiVersion": "v1", "kind": %q, "items": []}`, list)
		case resource == "leases":
			reply(200, `{"apiVersion": "coordination.k8s.io/v1", "kind": "LeaseList", "items": []}`)
		default:
			reply(404, status, 404, "NotFound", cmp.Or(resource, "it")+" not found")
		}
	}
}
