package capi

import (
	"fmt"
	"strings"
	"testing"
)

// familyOf takes each object as "KIND NAME OWNER; METADATA; FIELDS". A name is also the UID.
func familyOf(t *testing.T, lines ...string) *clusterObjects {
	f := &clusterObjects{version: "v1beta2", clusterObject: parse(t, kindCluster, "metadata: {name: wl}")}
	for _, line := range lines {
		parts := strings.Split(line+";;", ";")
		words := strings.Fields(parts[0])
		metadata := fmt.Sprintf("name: %s, uid: %[1]s, ", words[1])
		if len(words) > 2 {
			kind, name, _ := strings.Cut(words[2], "/")
			metadata += fmt.Sprintf("ownerReferences: [{kind: %s, name: %s, uid: %[2]s, controller: true}], ", kind,
				name)
		}
		o := parse(t, words[0], "metadata: {"+metadata+parts[1]+"}, "+parts[2])
		switch words[0] {
		case kindCluster:
			f.clusterObject = o
		case kindMachine:
			f.machines = append(f.machines, newMachineInfo(o))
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
		"MachineDeployment md Cluster/wl"+age("30d"), "MachineSet set MachineDeployment/md", "Machine a MachineSet/set",
		"Machine b MachineSet/set"+age("never"),
		"MachineSet bare Cluster/wl"+age("7d"), "Machine d MachineSet/bare",
	).groups() {
		for _, m := range group.Machines {
			got = append(got, fmt.Sprintf("%s/%s %s by %s", group.Name, m.Name, m.MaxAge, m.MaxAgeFrom))
		}
	}
	const want = "cp/c 90d by Cluster wl, bare/d 7d by MachineSet bare, md/a 30d by MachineDeployment md, " +
		"md/b never by Machine b"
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
		"md spec.replicas=2.":                      {md + ";; spec: {replicas: 2}", set, machine},
		"md spec.replicas=0. Cluster wl is paused": {"Cluster wl;; spec: {paused: true}", md, set, machine},
		"md spec.replicas=0. Machine m is paused": {
			md, set, machine + "; annotations: {cluster.x-k8s.io/paused: ''}",
		},
		"md spec.replicas=0. a rollout is under way": {
			md, set, machine, "MachineSet next MachineDeployment/md", "Machine n2 MachineSet/next",
		},
		"md spec.replicas=1. a rollout is under way": {
			md + ";; spec: {replicas: 1}, status: {conditions: [{type: RollingOut, status: 'True'}]}",
		},
		"md spec.replicas=0. its controller has not yet": {md + "; generation: 2; status: {observedGeneration: 1}"},
		"md spec.replicas=0. the autoscaler":             {md + "; annotations: {" + autoscalerMinimum + ": '1'}"},
		"md spec.replicas=0. Argo CD":                    {md + "; annotations: {argocd.argoproj.io/tracking-id: x}"},
		"set spec.replicas=0. MachineSet set belongs":    {set, machine},
		" =0. how a MachinePool":                         {"Machine m MachinePool/pool"},
		" =0. nothing owns it":                           {"Machine m"},
		"wl " + topologyDeployments + ".1.replicas=3.": {
			"Cluster wl;; spec: {topology: {workers: {machineDeployments: [{name: a, replicas: 1}, {name: b, " +
				"replicas: 3}]}}}",
			md + "; labels: {" + topologyNameLabel + ": b}; spec: {replicas: 3}",
		},
	} {
		groups := familyOf(t, objects...).groups()
		g := groups[len(groups)-1]
		got := strings.TrimRight(fmt.Sprintf("%s %s=%d. %s%s", g.Field.Name, g.Field.Path, g.Replicas,
			g.Obstacle.Message, g.Scaler), " ")
		if !strings.HasPrefix(got, want) || strings.HasSuffix(want, ".") && got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWorkersAreLeftWhileAPreflightCheckWouldKeepNewOnesAway(t *testing.T) {
	const (
		plain    = "Cluster wl"
		topology = "Cluster wl;; spec: {topology: {version: v1.34.1}}"
		kcp      = "KubeadmControlPlane cp;; spec: {version: v1.34.1}, status: {version: v1.34.1}"
		kubeadm  = "KubeadmConfigTemplate"
	)
	workers := func(version, bootstrap, skip string) string {
		return fmt.Sprintf("MachineDeployment md; annotations: {%s: '%s'}; "+
			"spec: {template: {spec: {version: %s, bootstrap: {configRef: {kind: %s}}}}}",
			skipPreflightAnnotation, skip, version, bootstrap)
	}
	talos := func(name, version string) string {
		return "Machine " + name + " TalosControlPlane/cp; labels: {" + controlPlaneLabel + ": ''}; " +
			"spec: {version: " + version + "}"
	}
	for name, test := range map[string]struct {
		objects []string
		check   string
	}{
		"in sync":        {[]string{topology, kcp, workers("v1.34.1", kubeadm, "")}, ""},
		"a patch behind": {[]string{plain, kcp, workers("v1.34.0", kubeadm, "")}, ""},
		"a patch behind a class": {
			[]string{topology, kcp, workers("v1.34.0", kubeadm, "")}, "ControlPlaneVersionSkew",
		},
		"that check is skipped": {
			[]string{topology, kcp, workers("v1.34.0", kubeadm, "X, ControlPlaneVersionSkew")}, "",
		},
		"a minor behind":          {[]string{plain, kcp, workers("v1.33.0", kubeadm, "")}, "KubeadmVersionSkew"},
		"all checks are skipped":  {[]string{plain, kcp, workers("v1.33.0", kubeadm, "All")}, ""},
		"behind, without kubeadm": {[]string{plain, kcp, workers("v1.31.0", "Other", "")}, ""},
		"too far behind":          {[]string{plain, kcp, workers("v1.30.0", "Other", "")}, "KubernetesVersionSkew"},
		"ahead of another kind": {
			[]string{plain, talos("a", "v1.33.0"), workers("v1.34.0", "Other", "")}, "KubernetesVersionSkew",
		},
		"hosted": {[]string{plain, workers("v1.34.0", kubeadm, "")}, ""},
		"an upgrade to come": {
			[]string{"Cluster wl;; spec: {topology: {version: v1.34.2}}", kcp, workers("v1.34.1", kubeadm, "")},
			"ControlPlaneIsStable",
		},
		"an upgrade under way": {
			[]string{plain, strings.Replace(kcp, "v1.34.1", "v1.34.2", 1), workers("v1.34.2", kubeadm, "")},
			"ControlPlaneIsStable",
		},
		"another kind's upgrade": {
			[]string{plain, talos("a", "v1.34.0"), talos("b", "v1.34.1"), workers("v1.34.1", "Other", "")},
			"ControlPlaneIsStable",
		},
	} {
		groups := familyOf(t, test.objects...).groups()
		got := groups[len(groups)-1].Obstacle.Message
		if (got == "") != (test.check == "") || !strings.Contains(got, test.check) {
			t.Errorf("%s: %q, want the check %q", name, got, test.check)
		}
	}
}

func TestWhenAMachineDeploymentRollsNewBeforeOld(t *testing.T) {
	for spec, want := range map[string]bool{
		"{}": true,
		"{rollout: {strategy: {rollingUpdate: {maxUnavailable: 0}}}}": true,
		"{rollout: {strategy: {rollingUpdate: {maxUnavailable: 1}}}}": false,
		"{strategy: {rollingUpdate: {maxUnavailable: 25%}}}":          false,
		"{rollout: {strategy: {type: OnDelete}}}":                     false,
	} {
		rollout := familyOf(t, "MachineDeployment md;; spec: "+spec,
			"MachineSet old MachineDeployment/md; creationTimestamp: '2029-01-01T00:00:00Z'",
			"MachineSet new MachineDeployment/md; creationTimestamp: '2030-01-01T00:00:00Z'").groups()[0].Rollout
		got := rollout != nil && !rollout.DeletesFirst
		if got != want || got && rollout.NewestSet.Year() != 2030 {
			t.Errorf("%s: %+v", spec, rollout)
		}
	}
}

func TestWhichMachineHoldsTheEndpoint(t *testing.T) {
	const kubeVIP = "kubeadmConfigSpec: {files: [{path: /etc/kubernetes/manifests/kube-vip.yaml}]}"
	for _, test := range []struct {
		address, kcp string
		want         bool
	}{
		{"{type: ExternalIP, address: 192.0.2.1}", "", true},
		{"{type: InternalIP, address: 192.0.2.1}", "", true},
		{"{type: ExternalIP, address: 192.0.2.11}", "", false},
		{"{type: ExternalIP, address: 192.0.2.1}", kubeVIP, false},
	} {
		groups := familyOf(t, "Cluster wl;; spec: {controlPlaneEndpoint: {host: 192.0.2.1}}",
			"KubeadmControlPlane cp;; spec: {"+test.kcp+"}",
			"Machine m KubeadmControlPlane/cp; labels: {"+controlPlaneLabel+": ''}; "+
				"status: {addresses: ["+test.address+"]}",
		).groups()
		got := groups[0].Machines[0].HoldsEndpoint
		if got != test.want {
			t.Errorf("%s, %s: %t", test.address, test.kcp, got)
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
		groups := familyOf(t, check, "KubeadmControlPlane cp",
			"Machine m KubeadmControlPlane/cp; labels: {role: cp}").groups()
		got := groups[0].Machines[0].Remediable
		if got != want {
			t.Errorf("%s: %t", check, got)
		}
	}
}

func TestAListThatIsCutShortIsAnError(t *testing.T) {
	const list = `{"kind": "MachineList", "items": [{"kind": "Machine"}, {"kind": "Machine"}], "metadata": {}}`
	for size := range len(list) + 1 {
		count := 0
		err := decodeItems(strings.NewReader(list[:size]), func(object) { count++ })
		if (err == nil) != (size == len(list)) || err == nil && count != 2 {
			t.Errorf("%s: %d items, and %v", list[:size], count, err)
		}
	}
}
