//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// terminal is a command in a real 80x24 terminal.
type terminal struct {
	rig
	socket string
	steps  *screenReader
}

func (r rig) terminal(line string) terminal {
	r.Helper()
	dir, err := os.MkdirTemp("", "tmux") // A socket's path must be short.
	r.must(err)
	t := terminal{rig: r, socket: filepath.Join(dir, "socket"), steps: newScreenReader(r.timeline)}
	// The shell outlives the command, so that its last screen can be read.
	script := `trap : INT; kubectl "$@"; echo "[exit $?]"; sleep 600`
	args := []string{"-u", "-f", "/dev/null", "-S", t.socket, "new-session", "-d", "-x", "80", "-y", "24"}
	args = slices.Concat(args, []string{"sh", "-c", script, "sh"}, strings.Fields(line))
	r.must(r.command(context.Background(), "tmux", args...).Run())
	r.Cleanup(func() {
		_ = exec.Command("tmux", "-S", t.socket, "kill-server").Run() // The test may have closed it.
		_ = os.RemoveAll(dir)
	})
	return t
}

func (t terminal) tmux(args ...string) string {
	t.Helper()
	out, err := exec.Command("tmux", append([]string{"-u", "-S", t.socket}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("tmux %v: %v: %s", args, err, out)
	}
	return string(out)
}

// hangUp closes the terminal under the command, as a dropped SSH session does.
func (t terminal) hangUp() { t.tmux("kill-server") }

func (t terminal) press(keys ...string) { t.tmux(append([]string{"send-keys"}, keys...)...) }

// shows waits until all the phrases are on the screen at once, wherever its lines are broken.
func (t terminal) shows(phrases ...string) {
	t.Helper()
	var screen string
	t.eventually(5*time.Minute, func() error {
		asked := time.Now()
		screen = t.tmux("capture-pane", "-p")
		t.steps.read(screen, asked)
		for _, phrase := range phrases {
			if strings.Contains(strings.Join(strings.Fields(screen), " "), phrase) {
				continue
			}
			if strings.Contains(screen, "[exit ") {
				t.Fatalf("the command has ended, and the screen lacks %q:\n%s", phrase, screen)
			}
			return fmt.Errorf("the screen lacks %q:\n%s", phrase, screen)
		}
		return nil
	})
	t.Log("\n" + strings.TrimRight(screen, "\n"))
}
