package handover

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Replica migration is a race in a real cluster, so a stand-in shows the scripts the states that it leaves.
// It answers "cluster nodes" from the file that is named after the host, or else from the file "nodes".
const valkeyTool = `#!/bin/sh
cd "${0%/*}" || exit 1
case "$*" in
"--cluster check "*) ;;
*"cluster nodes") if [ -f "$2" ]; then cat "$2"; else cat nodes; fi ;;
*"info replication") echo master_link_status:up ;;
*) echo "unexpected: $*" ;;
esac
`

// Each node's address is its ID.
func valkeyPrimary(id, slots string) string {
	return id + " " + id + ":6379@16379 master - 0 0 1 connected " + slots + "\n"
}

func valkeyReplica(id, primary string) string {
	return id + " " + id + ":6379@16379 slave " + primary + " 0 0 1 connected\n"
}

// runValkeyScript runs a script of the example from the pod "old" to the pod "new".
// It returns the line that a handover would show, or "" if the script passes.
func runValkeyScript(t *testing.T, command []string, views map[string]string) string {
	if runtime.GOOS == "windows" {
		t.Skip("the script needs a POSIX shell")
	}
	dir := t.TempDir()
	views["valkey-cli"] = valkeyTool
	views["sleep"] = "#!/bin/sh\n"
	for name, text := range views {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	pods := strings.NewReplacer("{{from.id}}", "old", "{{from.ip}}", "old", "{{to.id}}", "new", "{{to.ip}}", "new")
	script := exec.CommandContext(t.Context(), command[0], command[1], pods.Replace(command[2]))
	script.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
	output, err := script.CombinedOutput()
	if err == nil {
		return ""
	}
	return lastLine(err.Error() + "\n" + string(output))
}

func valkeyPolicy(t *testing.T) *Policy {
	policy, err := ParsePolicy(examples(t)["valkey"])
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestValkeysOldPodMayGoAfterAReplicaHasMigrated(t *testing.T) {
	shardA := valkeyPrimary("a", "0-99")
	shardB := valkeyPrimary("b", "100-199") + valkeyReplica("b2", "b")
	for name, test := range map[string]struct{ nodes, want string }{
		"the old primary follows the new one": {
			nodes: valkeyPrimary("new", "0-99") + valkeyReplica("old", "new") + shardB,
		},
		"the old primary has migrated": {
			nodes: valkeyPrimary("new", "0-99") + valkeyReplica("old", "b") + shardB,
		},
		"the old replica has migrated": {
			nodes: shardA + valkeyReplica("new", "a") + valkeyReplica("old", "b") + shardB,
		},
		"the new replica has migrated": {
			nodes: shardA + valkeyReplica("old", "a") + valkeyReplica("new", "b") + shardB,
			want:  "the old pod is the last replica of a shard that the new pod is not in",
		},
		"the new pod is in no shard": {
			nodes: valkeyPrimary("new", "") + valkeyReplica("old", "b") + shardB,
			want:  "the new pod is in no shard",
		},
		"the old pod has slots": {
			nodes: valkeyPrimary("old", "0-99") + valkeyReplica("new", "old") + shardB,
			want:  "the old pod still has slots",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := runValkeyScript(t, valkeyPolicy(t).Transferred.Command, map[string]string{"nodes": test.nodes})
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestValkeysTransferIsDoneOnceTheOldPrimaryHasMigrated(t *testing.T) {
	nodes := valkeyPrimary("new", "0-99") + valkeyPrimary("b", "100-199") + valkeyReplica("old", "b")
	got := runValkeyScript(t, valkeyPolicy(t).Transfer.Command, map[string]string{"nodes": nodes})
	if got != "" {
		t.Error(got)
	}
}

func TestValkeysNewPodReplicatesOnlyOnceItKnowsEveryRole(t *testing.T) {
	nodes := valkeyPrimary("old", "0-99") + valkeyPrimary("b", "100-199") + valkeyPrimary("new", "")
	got := runValkeyScript(t, valkeyPolicy(t).Transfer.Command, map[string]string{
		"nodes": nodes + valkeyReplica("b2", "b"),
		"new":   nodes + valkeyReplica("b2", "-"),
	})
	want := "it has yet to learn the role of b2"
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// The stand-in refuses every change, so the script's error shows which one it tried first.
func TestValkeysNewPodJoinsTheOldPodsShard(t *testing.T) {
	empty := valkeyPrimary("new", "")
	for want, nodes := range map[string]string{
		"new cluster replicate a":   valkeyPrimary("a", "0-99") + valkeyReplica("old", "a") + empty,
		"new cluster replicate old": valkeyPrimary("old", "0-99") + empty,
		"new cluster failover":      valkeyPrimary("old", "0-99") + valkeyReplica("new", "old"),
	} {
		got := runValkeyScript(t, valkeyPolicy(t).Transfer.Command, map[string]string{"nodes": nodes})
		if !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
