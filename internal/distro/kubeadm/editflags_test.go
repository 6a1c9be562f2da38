package kubeadm

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const editedManifest = `# Edited by hand.
apiVersion: v1
kind: Pod
spec:
  containers:
  - command:
    - kube-apiserver
    - --event-ttl=1h # For the auditors.
    - --profiling
    - --v
    - "2"
    - --service-account-key-file=/pki/a.pub
    - --service-account-key-file=/pki/b.pub
    name: kube-apiserver
    volumeMounts:
    - mountPath: /pki
      name: certs
      readOnly: true
  volumes:
  - hostPath:
      path: /pki
    name: certs
`

func flagOf(name string, values ...string) cluster.Flag {
	return cluster.Flag{Name: name, Values: values}
}

func ofAPIServer(flags ...cluster.Flag) cluster.ComponentChange {
	return cluster.ComponentChange{Component: kube.APIServer, Flags: flags}
}

func TestAnEditChangesOnlyTheLinesOfItsFlag(t *testing.T) {
	const keys = "    - --service-account-key-file=/pki/a.pub\n    - --service-account-key-file=/pki/b.pub\n"
	for name, c := range map[string]struct {
		flag     cluster.Flag
		old, new string
	}{
		"in its place":    {flagOf("event-ttl", "2h"), "ttl=1h", "ttl=2h"},
		"at the end":      {flagOf("event", "x"), "b.pub\n", "b.pub\n    - --event=x\n"},
		"with no value":   {flagOf("profiling", "false"), "--profiling", "--profiling=false"},
		"in two words":    {flagOf("v", "4"), "--v\n    - \"2\"", "--v=4"},
		"unset":           {flagOf("v"), "    - --v\n    - \"2\"\n", ""},
		"every repeat":    {flagOf("service-account-key-file"), keys, ""},
		"already there":   {flagOf("profiling", "true"), "", ""},
		"already missing": {flagOf("absent"), "", ""},
	} {
		want := strings.Replace(editedManifest, c.old, c.new, 1)
		got, err := EditManifest(editedManifest, ofAPIServer(c.flag))
		if err != nil || got != want {
			t.Errorf("%s: %v\n%s", name, err, got)
		}
	}
}

func TestAValueStaysText(t *testing.T) {
	const v1beta3 = "apiServer: {}\n"
	for _, value := range []string{"", "a: b", "x #y", `"'`, "on", "0x10", "null", "{a}", "- z", "*a", " é ", "1:30"} {
		change := ofAPIServer(flagOf("claim", value))
		for _, manifest := range []string{editedManifest, "\ufeff" + strings.ReplaceAll(editedManifest, "\n", "\r\n")} {
			text, err := EditManifest(manifest, change)
			pod, parseErr := ParsePod(text)
			if err != nil || parseErr != nil || !slices.Equal(FlagValues(pod, "claim"), []string{value}) {
				t.Errorf("%q: %v, %v\n%s", value, err, parseErr, text)
			}
		}
		for _, style := range []ArgsStyle{ArgsAsMap, ArgsAsList} {
			text, err := EditClusterConfiguration(v1beta3, style, []cluster.ComponentChange{change})
			config, parseErr := ParseManifestConfig(text)
			if err != nil || parseErr != nil || !slices.Equal(config.Values(kube.APIServer, "claim"), []string{value}) {
				t.Errorf("%q: %v, %v\n%s", value, err, parseErr, text)
			}
		}
	}
}

func auditChange() (set, unset cluster.ComponentChange) {
	set = ofAPIServer(flagOf("audit-log-path", "/var/log/audit/api.log"),
		flagOf("audit-policy-file", "/etc/audit.yaml"))
	set.Mounts = []cluster.Mount{{Path: "/etc/audit.yaml"}, {Path: "/var/log/audit", Writable: true}}
	return set, ofAPIServer(flagOf("audit-log-path"), flagOf("audit-policy-file"))
}

func TestMountsComeAndGoWithTheirFlags(t *testing.T) {
	set, unset := auditChange()
	set.Mounts = append(set.Mounts, cluster.Mount{Path: "/pki/already-seen.crt"})
	text, err := EditManifest(editedManifest, set)
	pod, _ := ParsePod(text)
	mounts := pod.Spec.Containers[0].VolumeMounts
	if err != nil || len(mounts) != 3 || !Sees(pod, "/etc/audit.yaml") || !mounts[1].ReadOnly || mounts[2].ReadOnly {
		t.Fatalf("%v\n%s", err, text)
	}
	if again, _ := EditManifest(text, set); again != text {
		t.Errorf("a second edit gives\n%s", again)
	}
	if back, _ := EditManifest(text, unset); back != editedManifest {
		t.Errorf("the flags are unset in\n%s", back)
	}
}

func TestWhatCannotBeEditedIsRefused(t *testing.T) {
	logInPKI := ofAPIServer()
	logInPKI.Mounts = []cluster.Mount{{Path: "/pki/log", Writable: true}}
	wrapped := strings.Replace(editedManifest, "- kube-apiserver\n",
		"- sh\n    - -c\n    - exec /bin/kube-apiserver\n", 1)
	for want, manifest := range map[string]string{
		"read-only": editedManifest, "does not run kube-apiserver directly": wrapped, "no container": "kind: Pod",
	} {
		_, err := EditManifest(manifest, logInPKI)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want %q", err, want)
		}
	}
	forEtcd := cluster.ComponentChange{Component: kube.Etcd, Mounts: []cluster.Mount{{Path: "/etc/crl.pem"}}}
	for want, change := range map[string]cluster.ComponentChange{
		"more than once": ofAPIServer(flagOf("tls-sni-cert-key", "a", "b")), "cannot mount /etc/crl.pem": forEtcd,
	} {
		_, err := EditClusterConfiguration("{}", ArgsAsMap, []cluster.ComponentChange{change})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want %q", err, want)
		}
	}
}

func TestTheConfigurationKeepsItsVersion(t *testing.T) {
	set, unset := auditChange()
	quota := cluster.ComponentChange{Component: kube.Etcd, Flags: []cluster.Flag{flagOf("quota-backend-bytes", "4")}}
	for style, c := range map[ArgsStyle]struct{ text, want string }{
		ArgsAsMap:  {"apiServer:\n  extraArgs:\n    v: \"1\"\n", "    audit-policy-file: /etc/audit.yaml\n"},
		ArgsAsList: {"apiServer:\n  extraArgs:\n  - name: v\n    value: \"1\"\n", "  - name: audit-policy-file\n"},
	} {
		text, err := EditClusterConfiguration(c.text, style, []cluster.ComponentChange{set})
		if err != nil || !strings.Contains(text, c.want) || !strings.Contains(text, "pathType: DirectoryOrCreate") {
			t.Errorf("%v\n%s", err, text)
		}
		if back, _ := EditClusterConfiguration(text, style, []cluster.ComponentChange{unset}); back != c.text {
			t.Errorf("the flags are unset in\n%s", back)
		}
		text, _ = EditClusterConfiguration(c.text, style, []cluster.ComponentChange{quota})
		config, err := ParseManifestConfig(text)
		if err != nil || !slices.Equal(config.Values(kube.Etcd, "quota-backend-bytes"), []string{"4"}) {
			t.Errorf("%v\n%s", err, text)
		}
		external := c.text + "etcd: {external: {endpoints: [a]}}\n"
		if text, _ = EditClusterConfiguration(external, style, []cluster.ComponentChange{quota}); text != external {
			t.Errorf("an external etcd's flag is in\n%s", text)
		}
	}
}

// The answers are in the words of dnf-plugins-core. The lab has no host of that family.
func TestRedHatsExitCodeAloneDecidesNothing(t *testing.T) {
	for program, want := range map[string]string{
		"echo Reboot should not be necessary.":                            "no",
		"echo Reboot is required to fully utilize these updates.; exit 1": "yes",
		"echo No such command: needs-restarting; exit 1":                  "failed: No such command",
	} {
		script := "set -e\n" + componentsScript + rebootScript
		out, err := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", "id", "ask_red_hat", "sh", "-c",
			program).Output()
		got := strings.TrimSpace(string(out))
		if err != nil || got != want && (len(want) < 4 || !strings.Contains(got, want)) {
			t.Errorf("%s: %q, %v", program, got, err)
		}
	}
}
