//go:build unix

package systemd

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// systemctl answers in systemd's format, for a backup timer whose files are in the working directory.
const systemctl = `systemctl() {
	case "$2 $4" in
	"backup.timer Unit") echo backup.service ;;
	*FragmentPath) echo "$PWD/$2" ;;
	"backup.service DropInPaths") echo "$PWD/service.d/all.conf $PWD/backup.service.d/own.conf" ;;
	"backup.service EnvironmentFiles") echo "$PWD/env (ignore_errors=no)" ;;
	"backup.service ExecStart") echo "{ path=$PWD/run ; argv[]=$PWD/run $PWD/config $PWD/ca.pem $PWD/db $PWD/* ; }" ;;
	*) echo ;;
	esac
}
`

func TestTimerFiles(t *testing.T) {
	const want = "backup.timer backup.service backup.service.d/own.conf env run config"
	dir := t.TempDir()
	files := map[string]string{"db": "\x00binary"}
	for name := range strings.FieldsSeq(want + " service.d/all.conf ca.pem") {
		files[name] = "text"
	}
	for name, content := range files {
		file := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, []byte(content), 0o600) != nil {
			t.Fatal("cannot write", file)
		}
	}
	script := WithTimerFunctions(systemctl + `timer_files backup.timer | sed "s|^$PWD/||"; timer_files other.timer`)
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir = dir
	out, err := command.CombinedOutput()
	got := strings.Join(strings.Fields(string(out)), " ")
	if err != nil || got != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}
