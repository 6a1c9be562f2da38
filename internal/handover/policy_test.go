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
		if text, err := os.ReadFile(path); err != nil || yaml.Unmarshal(text, &config) != nil {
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
		for _, saved := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), "# A comment.\n---\n" + text + "---\n# Another.\n"} {
			if got, err := ParsePolicy(saved); err != nil || !cmp.Equal(got, want) {
				t.Errorf("%s: %v\n%s", name, err, cmp.Diff(want, got))
			}
		}
	}
}

func FuzzParsePolicy(f *testing.F) {
	for _, text := range examples(f) {
		f.Add(text)
	}
	f.Add(`{"apiVersion": "kubectl-cp/v1", "kind": "Handover\x50olicy", "gateOnly": true, "safe": {"http": {"port": 1, "path": "/"}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		policy, err := ParsePolicy(text)
		if err != nil {
			return
		}
		pods := &recorder{output: "{}"}
		for _, phase := range []Phase{Safe, Transfer, Transferred, Unregister} {
			_ = applicationOf(policy, pods).take(t.Context(), phase, threePods())
			if policy.deadline(phase) <= 0 {
				t.Errorf("%s has no deadline", phase)
			}
		}
		if slices.ContainsFunc(pods.places, func(name string) bool { return !strings.HasPrefix(name, "pod-") }) {
			t.Errorf("it reached %v", pods.places)
		}
	})
}

func threePods() cast {
	from, to := PodRef{Name: "pod-a", IP: "10.0.0.1", ID: "1"}, PodRef{Name: "pod-b", IP: "10.0.0.2", ID: "2"}
	return cast{from: from, to: to, peers: []PodRef{{Name: "pod-c"}, to}}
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
	app := applicationOf(policy, pods)
	if _, err := app.identify(t.Context(), threePods()); err == nil || !strings.Contains(err.Error(), "is no ID") {
		t.Errorf("identify: %v", err)
	}
	if err := app.take(t.Context(), Transferred, threePods()); err == nil || !strings.Contains(err.Error(), `"^done" is expected`) {
		t.Errorf("transferred: %v", err)
	}
	_ = app.take(t.Context(), Unregister, threePods())
	if diff := cmp.Diff([]string{"pod-a", "pod-a", "pod-c", "pod-b", "id", "/1 10.0.0.2", "forget pod-a", "forget pod-a"}, slices.Concat(pods.places, pods.asked)); diff != "" {
		t.Error(diff)
	}
}

func dialerOf(t *testing.T, handler http.HandlerFunc) func(context.Context) (net.Conn, error) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}
}

func TestACallFollowsNoRedirectAndShowsNoToken(t *testing.T) {
	dial := dialerOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusFound)
		_, _ = w.Write([]byte(r.URL.Path + " " + r.Header.Get("Authorization")))
	})
	if _, err := send(t.Context(), dial, Call{Endpoint: Endpoint{Port: 80}, Path: "/x"}, "sesame"); err == nil || err.Error() != "GET /x: 302 Found: /x Bearer [token]" {
		t.Error(err)
	}
}

func TestAPodOnTheHostsNetworkLeadsOnlyToItsOwnPorts(t *testing.T) {
	p := &corev1.Pod{Spec: corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{ContainerPort: 8080}}}}}}
	if !ownPort(p, 8080) || ownPort(p, 10250) || !ownPort(&corev1.Pod{}, 10250) {
		t.Error("the wrong ports are open")
	}
}
