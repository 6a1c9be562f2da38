package kubeadm

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// trialHost runs trial.sh on a directory, with stand-ins for systemd and the kubelet. The component is a copy of sleep
// with a name of its own, which does what the one word of its manifest says. The lab's tests have the real ones.
type trialHost struct {
	*testing.T
	root, component, url string
	// status is the answer to a probe.
	status atomic.Int32
}

// fakeSystemd comes before the script. The unit of a trial is a background process.
const fakeSystemd = `systemctl() { [ "$3" = kubelet ]; }
journalctl() { :; }
sync() { :; }
alias systemd-run='run_unit'
run_unit() { shift 4; "$@" >/dev/null 2>&1 </dev/null & }
`

func newTrialHost(t *testing.T) *trialHost {
	sleep, err := exec.LookPath("sleep")
	_, curlErr := exec.LookPath("curl")
	if runtime.GOOS != "linux" || err != nil || curlErr != nil {
		t.Skip("the script needs Linux, sleep and curl")
	}
	h := &trialHost{T: t, root: t.TempDir(), component: "t" + strings.ToLower(rand.Text()[:12])}
	if err := os.Symlink(sleep, h.path(h.component)); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(max(int(h.status.Load()), http.StatusOK))
	}))
	h.url = server.URL
	h.write("manifest", "good")
	stopped := make(chan struct{})
	go func() { defer close(stopped); h.kubelet(t.Context()) }()
	t.Cleanup(func() { <-stopped; server.Close() })
	h.await("the first process", func() bool { return h.status.Load() == http.StatusOK })
	return h
}

func (h *trialHost) path(name string) string { return filepath.Join(h.root, name) }

// dependentManifest is that of an apiserver, as it were. The kubelet starts no new pod while it is there.
func (h *trialHost) dependentManifest() string {
	return "etc/kubernetes/manifests/d" + h.component + ".yaml"
}

func (h *trialHost) read(name string) string {
	content, _ := os.ReadFile(h.path(name))
	return string(content)
}

func (h *trialHost) write(name, content string) {
	file := h.path(name)
	if os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, []byte(content), 0o640) != nil {
		h.Error("cannot write", name)
	}
}

func (h *trialHost) await(what string, holds func() bool) {
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.Fatal("waited in vain for", what)
		}
	}
}

// kubelet starts the component again whenever it has ended, and ends it when its manifest changes.
func (h *trialHost) kubelet(ctx context.Context) {
	previous := ""
	for run := 0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		manifest := h.read("manifest")
		isHeldUp := manifest != previous && run > 0 && h.read(h.dependentManifest()) != ""
		if manifest == "" || isHeldUp {
			continue
		}
		previous = manifest
		run++
		log := fmt.Sprintf("var/log/pods/kube-system_%s-cp1_uid/%[1]s/%d.log", h.component, run)
		if manifest == "exits" || h.read("policy") == "broken" {
			h.write(log, "T stderr F Usage:\nT stderr F Error: unknown flag: --typo\nT stderr F\n")
			time.Sleep(time.Second)
			continue
		}
		h.write(log, "T stderr F started\n")
		h.runUntilChanged(ctx, manifest)
	}
}

func (h *trialHost) runUntilChanged(ctx context.Context, manifest string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	process := exec.CommandContext(ctx, h.path(h.component), "600")
	if err := process.Start(); err != nil {
		h.Error(err)
		return
	}
	h.status.Store(map[string]int32{"good": 200, "better": 200, "denies": 401}[manifest])
	go func() {
		for ctx.Err() == nil && h.read("manifest") == manifest {
			time.Sleep(50 * time.Millisecond)
		}
		cancel()
	}()
	_ = process.Wait()
	h.status.Store(http.StatusServiceUnavailable)
}

func (h *trialHost) trial() Trial {
	paths := strings.NewReplacer(
		" /var/", " "+h.root+"/var/", "=/var/", "="+h.root+"/var/", "=/etc/", "="+h.root+"/etc/")
	return Trial{Component: h.component, script: fakeSystemd + paths.Replace(componentsScript+trialScript)}
}

func (h *trialHost) run(script string, args []string, input string) string {
	command := exec.CommandContext(h.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	command.Stdin = strings.NewReader(input)
	out, err := command.CombinedOutput()
	if err != nil {
		h.Fatalf("%v: %v: %s", args, err, out)
	}
	return string(out)
}

func (h *trialHost) call(function string) string {
	command := h.trial().command(function)
	return h.run(command.Script, command.Args, "")
}

// try begins a trial, and then does nothing, as a run that was killed. It returns the verdict with its reason.
func (h *trialHost) try(policy, manifest string) string {
	command, input := h.trial().beginCommand(TrialSettings{
		ID: "id", Process: Process{Program: h.component}, Check: Check{URL: h.url}, Limit: time.Minute,
		Dependent: "d" + h.component,
		Files:     []TrialFile{{h.path("policy"), []byte(policy)}, {h.path("manifest"), []byte(manifest)}},
	})
	h.run(command.Script, command.Args, input)
	h.await("a verdict", func() bool { return h.call("state") != "id\nopen\n" })
	return strings.Join(strings.Fields(h.call("state"))[1:], " ")
}

func TestAHostJudgesATrialByItself(t *testing.T) {
	for name, c := range map[string]struct{ policy, manifest, verdict string }{
		"a good manifest":  {"fine", "better", "kept"},
		"a good file":      {"fine", "good", "kept"},
		"a refused flag":   {"fine", "exits", "reverted it exits as it starts: Error: unknown flag: --typo"},
		"a refused file":   {"broken", "good", "reverted it exits as it starts: Error: unknown flag: --typo"},
		"a rejected probe": {"fine", "denies", "answers 401"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newTrialHost(t)
			verdict := h.try(c.policy, c.manifest)
			if !strings.Contains(verdict, c.verdict) {
				t.Fatalf("the verdict is %q", verdict)
			}
			if verdict == "kept" {
				info, err := os.Stat(h.path("manifest"))
				if err != nil || info.Mode() != 0o640 || h.read("manifest")+h.read("policy") != c.manifest+c.policy {
					t.Errorf("the manifest is %q, %v, %v", h.read("manifest"), info, err)
				}
				h.call("undo")
			}
			h.await("the old process", func() bool { return h.call("recovered") == "yes\n" })
			h.call("end")
			left, _ := filepath.Glob(h.path("etc/systemd/system/*.service"))
			if h.read("manifest") != "good" || h.read("policy") != "" || h.call("state") != "" || len(left) > 0 {
				t.Errorf("left: manifest %q, policy %q, units %v", h.read("manifest"), h.read("policy"), left)
			}
		})
	}
}

func TestADependentIsStoppedWhileTheManifestIsReplaced(t *testing.T) {
	for manifest, want := range map[string]string{"better": "kept", "exits": "reverted it exits"} {
		t.Run(manifest, func(t *testing.T) {
			t.Parallel()
			h := newTrialHost(t)
			h.write(h.dependentManifest(), "dependent")
			verdict := h.try("fine", manifest)
			if !strings.HasPrefix(verdict, want) || h.read(h.dependentManifest()) != "dependent" {
				t.Errorf("the verdict is %q, and the dependent's manifest %q", verdict, h.read(h.dependentManifest()))
			}
			h.await("a process", func() bool { return h.status.Load() == http.StatusOK })
		})
	}
}
