package handover

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const header = "apiVersion: kubectl-cp/v1\nkind: HandoverPolicy\n"

func examples(t testing.TB) map[string]string {
	paths, _ := filepath.Glob("../../examples/handover/*.yaml")
	policies := map[string]string{}
	for _, path := range paths {
		var config corev1.ConfigMap
		text, err := os.ReadFile(path)
		if err != nil || yaml.Unmarshal(text, &config) != nil {
			t.Fatal(path, err)
		}
		policies[config.Name] = config.Data[PolicyKey]
	}
	if len(policies) < 3 {
		t.Fatalf("the examples are %v", paths)
	}
	return policies
}

func TestTheExamplesReadAlikeHoweverTheyAreSaved(t *testing.T) {
	for name, text := range examples(t) {
		want, err := ParsePolicy(text)
		if err != nil {
			t.Fatal(name, err)
		}
		for _, saved := range []string{
			"\ufeff" + text,
			strings.ReplaceAll(text, "\n", "\r\n"),
			"# A comment.\n---\n" + text + "---\n# Another.\n",
		} {
			got, err := ParsePolicy(saved)
			if err != nil || !cmp.Equal(got, want) {
				t.Errorf("%s: %v\n%s", name, err, cmp.Diff(want, got))
			}
		}
	}
}

func FuzzParsePolicy(f *testing.F) {
	for _, text := range examples(f) {
		f.Add(text)
	}
	f.Add(`{"apiVersion": "kubectl-cp/v1", "kind": "Handover\x50olicy", "gateOnly": true,
		"safe": {"http": {"port": 1, "path": "/"}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		policy, err := ParsePolicy(text)
		if err != nil {
			return
		}
		pods := &recorder{output: "{}"}
		for _, phase := range []Phase{Safe, Transfer, Transferred, Unregister} {
			_ = appOf(policy, pods).run(t.Context(), phase, threePods())
			if policy.deadline(phase) <= 0 {
				t.Errorf("%s has no deadline", phase)
			}
		}
		if slices.ContainsFunc(pods.places, func(name string) bool { return !strings.HasPrefix(name, "pod-") }) {
			t.Errorf("it reached %v", pods.places)
		}
	})
}

// appOf returns the policy's application without the lock of a gateOnly policy, which would need a cluster.
func appOf(policy *Policy, client podClient) application {
	unlocked := *policy
	unlocked.GateOnly = false
	return (&workload{policy: &unlocked}).application(client, &State{}, time.Time{})
}

func threePods() participants {
	from, to := PodRef{Name: "pod-a", IP: "10.0.0.1", ID: "1"}, PodRef{Name: "pod-b", IP: "10.0.0.2", ID: "2"}
	return participants{from: from, to: to, peers: []PodRef{{Name: "pod-c"}, to}}
}

type recorder struct {
	output        string
	places, asked []string
}

func (r *recorder) exec(_ context.Context, in PodRef, _ string, command []string) (string, error) {
	r.places, r.asked = append(r.places, in.Name), append(r.asked, strings.Join(command, " "))
	return r.output, nil
}

func (r *recorder) call(ctx context.Context, in PodRef, request Call) (string, error) {
	return r.exec(ctx, in, "", []string{request.Path, request.Body})
}

func TestStepsAreFilledInAndAnIDStaysText(t *testing.T) {
	policy, err := ParsePolicy(header + `
identify: {command: [id]}
transferred: {http: {port: 80, path: "/{{ from.id }}", body: "{{to.ip}}"}, expect: ^done}
unregister: {in: peers, command: [forget, "{{from.name}}"]}`)
	if err != nil {
		t.Fatal(err)
	}
	pods := &recorder{output: "1; rm -rf /\n"}
	app := appOf(policy, pods)
	_, err = app.identify(t.Context(), threePods())
	if err == nil || !strings.Contains(err.Error(), "is not a valid ID") {
		t.Errorf("identify: %v", err)
	}
	err = app.run(t.Context(), Transferred, threePods())
	if err == nil || !strings.Contains(err.Error(), `"^done" is expected`) {
		t.Errorf("transferred: %v", err)
	}
	_ = app.run(t.Context(), Unregister, threePods())
	want := []string{"pod-a", "pod-a", "pod-c", "pod-b", "id", "/1 10.0.0.2", "forget pod-a", "forget pod-a"}
	diff := cmp.Diff(want, slices.Concat(pods.places, pods.asked))
	if diff != "" {
		t.Error(diff)
	}
}

func dialerOf(t *testing.T, handler http.HandlerFunc) dialFunc {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}
}

func TestACallFollowsNoRedirectAndShowsNoToken(t *testing.T) {
	dial := dialerOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusFound)
		_, _ = w.Write([]byte(r.URL.Path + " " + r.Header.Get("Authorization")))
	})
	call := Call{Endpoint: Endpoint{Scheme: "http", Port: 80}, Method: http.MethodGet, Path: "/x"}
	_, err := send(t.Context(), dial, call, "sesame")
	if err == nil || err.Error() != "GET /x: 302 Found: /x Bearer [token]" {
		t.Error(err)
	}
}

func TestAPodOnTheHostsNetworkLeadsOnlyToItsOwnPorts(t *testing.T) {
	container := corev1.Container{Ports: []corev1.ContainerPort{{ContainerPort: 8080}}}
	p := &corev1.Pod{Spec: corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{container}}}
	if !ownPort(p, 8080) || ownPort(p, 10250) || !ownPort(&corev1.Pod{}, 10250) {
		t.Error("the wrong ports are open")
	}
}
