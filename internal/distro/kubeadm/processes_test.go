package kubeadm

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestAnAPIServerGetsOnlyOneSIGTERM(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the script is written for Linux hosts")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// A shell stands in for the apiserver: it counts its signals, and echoes each line once it has handled them.
	dir := t.TempDir()
	binary := filepath.Join(dir, "kube-apiserver")
	must(os.Symlink("/bin/sh", binary))
	apiServer := exec.CommandContext(t.Context(), binary, "-c",
		`n=0; trap 'n=$((n+1))' TERM; while :; do if read -r _; then echo $n; fi; done`)
	in, err := apiServer.StdinPipe()
	must(err)
	out, err := apiServer.StdoutPipe()
	must(err)
	must(apiServer.Start())
	t.Cleanup(func() { _ = apiServer.Wait() })
	replies := bufio.NewScanner(out)
	signals := func() string {
		_, err := io.WriteString(in, "\n")
		must(err)
		replies.Scan()
		return replies.Text()
	}
	signals() // The trap is set.

	old := APIServer{only: fmt.Sprintf(" %d ", apiServer.Process.Pid)}
	script := "set -e\n" + strings.ReplaceAll(processesScript, "/run/", dir+"/")
	for range 2 {
		args := append([]string{"-c", script, "sh"}, old.arguments("terminate")...)
		listed, err := exec.CommandContext(t.Context(), "/bin/sh", args...).Output()
		must(err)
		want := fmt.Sprintf("%d unknown\n", apiServer.Process.Pid)
		if string(listed) != want {
			t.Errorf("the script printed %q, want %q", listed, want)
		}
		got := signals()
		if got != "1" {
			t.Fatalf("%s signals", got)
		}
	}
}
