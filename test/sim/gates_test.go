package sim

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const internalDir = "../../internal"

// mutation disables a function by having it begin with a return.
type mutation struct {
	file, function string
	// result is what the function then returns.
	result string
	// caughtBy is the package whose tests must then fail.
	caughtBy string
}

// mutations has every gate, and the other functions on which safety depends.
func mutations() []mutation {
	const (
		seeds    = "test/sim"
		planners = "internal/plan"
		runner   = "internal/operation"
	)
	return []mutation{
		{"operation/engine.go", "gate", "nil", seeds},
		{"operation/engine.go", "gateLock", "nil", seeds},
		{"plan/gates.go", "GateDeclared", "nil", runner},
		{"plan/gates.go", "GateHealth", "nil", seeds},
		{"plan/gates.go", "GateQuorum", "nil", seeds},
		{"plan/gates.go", "gateMemberAddition", "nil", planners},
		{"plan/gates.go", "GateMemberRemoval", "nil", planners},
		{"plan/gates.go", "gateMemberStop", "nil", planners},
		{"plan/gates.go", "GateMemberPause", "nil", planners},
		{"plan/gates.go", "GateAPIServers", "nil", seeds},
		{"plan/gates.go", "gateEtcdServers", "nil", planners},
		{"plan/gates.go", "GateBackends", "nil", seeds},
		{"plan/gates.go", "GateRollback", "steps", seeds},
		{"plan/turngates.go", "GateTurns", "nil", planners},
		{"plan/turngates.go", "gateOutage", "nil", planners},
		{"plan/turngates.go", "gateMemberRestart", "nil", planners},
		{"plan/virtualip.go", "GateVIP", "nil", planners},
		{"plan/virtualip.go", "MoveVIPOff", "nil", seeds},
		{"plan/virtualip.go", "ResumeStandby", "nil", seeds},
		{"plan/identity.go", "gateSameHost", "nil", seeds},
		{"plan/identity.go", "GateSameMembers", "nil", seeds},
		{"plan/status.go", "Begin", "", seeds},
		{"plan/members.go", "MemberRemoval", "nil", seeds},
		{"plan/endpoint.go", "BeforeStop", "nil", seeds},
		{"plan/certs/planner.go", "gateSameCluster", "nil", planners},
		{"plan/etcdmaint/alarms.go", "gateCorruption", "nil", planners},
		{"plan/etcdmaint/alarms.go", "gateQuota", "nil", planners},
		{"plan/etcdmaint/remove.go", "gateMemberIsDead", "nil", seeds},
		{"plan/etcdmaint/repair.go", "gateHasQuorum", "nil", planners},
		{"plan/etcdmaint/repair.go", "gateTransferee", "nil", planners},
		{"plan/lbsync/lbsync.go", "gateStillWanted", "nil", planners},
		{"plan/machines/backends.go", "restoreBackends", "nil", seeds},
		{"plan/machines/controlplane.go", "gateEndpoint", "nil", planners},
		{"plan/machines/replace.go", "gateRollout", "nil", planners},
		{"plan/machines/replace.go", "gateDeletion", "nil", seeds},
		{"plan/machines/scale.go", "gateForeignMarks", "nil", planners},
		{"plan/machines/scale.go", "gateStayingServe", "nil", planners},
		{"plan/machines/scale.go", "mark", "nil", seeds},
		{"plan/machines/scale.go", "staged", "false", seeds},
		{"plan/restore/planner.go", "gateStillNoQuorum", "nil", "internal/plan/restore"},
		{"plan/restore/planner.go", "gateOldClusterStopped", "nil", "internal/plan/restore"},
		{"plan/restore/survey.go", "checkFenced", "nil", "internal/plan/restore"},
		{"plan/scalenodes/clients.go", "updateClients", "nil", seeds},
		{"plan/scalenodes/clients.go", "restoreClients", "nil", planners},
		{"plan/machines/upgrade.go", "gateNextMachine", "nil", planners},
		{"plan/upgrade/planner.go", "gateSkew", "nil", "internal/plan/upgrade"},
		{"plan/workers/planner.go", "gateCapacity", "nil", planners},
		{"plan/workers/planner.go", "gateForeignMarks", "nil", planners},
		{"plan/workers/planner.go", "awaitCapacity", "nil", seeds},
		{"plan/workers/planner.go", "markOnly", "nil", seeds},
	}
}

// opening matches a function up to the brace of its body. Its second group is the name.
func opening(name string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)^func (\(.*?\) )?(` + name + `)\(.*? \{`)
}

// apply returns the file with the function disabled.
func (m mutation) apply(t *testing.T) []byte {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(internalDir, m.file))
	found := len(opening(m.function).FindAll(source, -1))
	if found != 1 {
		t.Fatalf("%s has %d functions named %s: %v", m.file, found, m.function, err)
	}
	return opening(m.function).ReplaceAll(source, []byte("$0 if true { return "+m.result+" };"))
}

func TestEveryMutationMatchesAFunction(t *testing.T) {
	for _, m := range mutations() {
		m.apply(t)
	}
}

// A gate is a function whose name begins with gate or Gate. A planner's method Gate only combines them.
func TestEveryGateHasAMutation(t *testing.T) {
	internal := os.DirFS(internalDir)
	check := func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(internal, file)
		for _, match := range opening(`gate\w*|Gate\w+`).FindAllStringSubmatch(string(source), -1) {
			if !slices.ContainsFunc(mutations(),
				func(m mutation) bool { return m.file == file && m.function == match[2] }) {
				t.Errorf("%s in %s is missing from the mutations", match[2], file)
			}
		}
		return err
	}
	for _, root := range []string{"plan", "operation"} {
		err := fs.WalkDir(internal, root, check)
		if err != nil {
			t.Error(err)
		}
	}
}
