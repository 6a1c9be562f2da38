package capi

import (
	"fmt"
	"strings"
	"testing"
)

// familyOf takes each object as "KIND NAME OWNER; METADATA; FIELDS". A name is also the UID.
func familyOf(t *testing.T, lines ...string) *family {
	f := &family{version: "v1beta2", self: parse(t, kindCluster, "metadata: {name: wl}")}
	for _, line := range lines {
		parts := strings.Split(line+";;", ";")
		words := strings.Fields(parts[0])
		metadata := fmt.Sprintf("name: %s, uid: %[1]s, ", words[1])
		if len(words) > 2 {
			kind, name, _ := strings.Cut(words[2], "/")
			metadata += fmt.Sprintf("ownerReferences: [{kind: %s, name: %s, uid: %[2]s, controller: true}], ", kind, name)
		}
		switch o := parse(t, words[0], "metadata: {"+metadata+parts[1]+"}, "+parts[2]); words[0] {
		case kindCluster:
			f.self = o
		case kindMachine:
			f.machines = append(f.machines, memberOf(o))
		default:
			f.owners = append(f.owners, o)
		}
	}
	return f
}

func TestTheNearestMaximumAgeWins(t *testing.T) {
	age := func(text string) string { return "; annotations: {kubectl-cp/max-age: " + text + "}" }
	var got []string
	for _, group := range familyOf(t,
		"Cluster wl"+age("90d"), "KubeadmControlPlane cp Cluster/wl", "Machine c KubeadmControlPlane/cp",
		"MachineDeployment md Cluster/wl"+age("30d"), "MachineSet set MachineDeployment/md", "Machine a MachineSet/set", "Machine b MachineSet/set"+age("never"),
		"MachineSet bare Cluster/wl"+age("7d"), "Machine d MachineSet/bare",
	).groups() {
		for _, m := range group.Machines {
			got = append(got, fmt.Sprintf("%s/%s %s by %s", group.Name, m.Name, m.MaxAge, m.MaxAgeFrom))
		}
	}
	const want = "cp/c 90d by Cluster wl, bare/d 7d by MachineSet bare, md/a 30d by MachineDeployment md, md/b never by Machine b"
	if strings.Join(got, ", ") != want {
		t.Errorf("got %q", got)
	}
}

func TestWhatKeepsWorkersFromBeingReplaced(t *testing.T) {
	const (
		md      = "MachineDeployment md Cluster/wl"
		set     = "MachineSet set MachineDeployment/md"
		machine = "Machine m MachineSet/set"
	)
	for want, objects := range map[string][]string{
		"md spec.replicas=2.":                         {md + ";; spec: {replicas: 2}", set, machine},
		"md spec.replicas=0. Cluster wl is paused":    {"Cluster wl;; spec: {paused: true}", md, set, machine},
		"md spec.replicas=0. Machine m is paused":     {md, set, machine + "; annotations: {cluster.x-k8s.io/paused: ''}"},
		"md spec.replicas=0. a rollout is under way":  {md, set, machine, "MachineSet next MachineDeployment/md", "Machine n2 MachineSet/next"},
		"md spec.replicas=1. a rollout is under way":  {md + ";; spec: {replicas: 1}, status: {conditions: [{type: RollingOut, status: 'True'}]}"},
		"md spec.replicas=0. its controller has yet":  {md + "; generation: 2; status: {observedGeneration: 1}"},
		"md spec.replicas=0. the autoscaler":          {md + "; annotations: {" + autoscalerMinimum + ": '1'}"},
		"md spec.replicas=0. Argo CD":                 {md + "; annotations: {argocd.argoproj.io/tracking-id: x}"},
		"md spec.replicas=0. it is a minor version":   {"KubeadmControlPlane cp;; spec: {version: v1.34.1}", md + ";; spec: {template: {spec: {version: v1.33.0, bootstrap: {configRef: {kind: KubeadmConfigTemplate}}}}}"},
		"set spec.replicas=0. MachineSet set belongs": {set, machine},
		" =0. how a MachinePool":                      {"Machine m MachinePool/pool"},
		" =0. nothing owns it":                        {"Machine m"},
		"wl " + topologyDeployments + ".1.replicas=3.": {
			"Cluster wl;; spec: {topology: {workers: {machineDeployments: [{name: a, replicas: 1}, {name: b, replicas: 3}]}}}",
			md + "; labels: {" + topologyNameLabel + ": b}; spec: {replicas: 3}",
		},
	} {
		groups := familyOf(t, objects...).groups()
		g := groups[len(groups)-1]
		got := strings.TrimRight(fmt.Sprintf("%s %s=%d. %s%s", g.Field.Name, g.Field.Path, g.Replicas, g.Obstacle, g.Scaler), " ")
		if !strings.HasPrefix(got, want) || strings.HasSuffix(want, ".") && got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyAHealthCheckThatReplacesIsAskedTo(t *testing.T) {
	const selects = "MachineHealthCheck check;; spec: {selector: {matchLabels: {role: cp}}"
	for check, want := range map[string]bool{
		selects + "}": true,
		selects + ", remediation: {templateRef: {kind: Reboot}}}":                 false,
		selects + ", remediationTemplate: {kind: Reboot}}":                        false,
		"MachineHealthCheck check;; spec: {selector: {matchLabels: {role: web}}}": false,
	} {
		groups := familyOf(t, check, "KubeadmControlPlane cp", "Machine m KubeadmControlPlane/cp; labels: {role: cp}").groups()
		if got := groups[0].Machines[0].Remediable; got != want {
			t.Errorf("%s: %t", check, got)
		}
	}
}

func TestAListThatIsCutShortIsAnError(t *testing.T) {
	const list = `{"kind": "MachineList", "items": [{"kind": "Machine"}, {"kind": "Machine"}], "metadata": {}}`
	for size := range len(list) + 1 {
		count := 0
		if err := decodeItems(strings.NewReader(list[:size]), func(object) { count++ }); (err == nil) != (size == len(list)) || err == nil && count != 2 {
			t.Errorf("%s: %d items, and %v", list[:size], count, err)
		}
	}
}
