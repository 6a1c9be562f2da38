//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const pkiDir = "/etc/kubernetes/pki/"

// state is a state of the lived-in cluster that operators have reported, with what cp-health must say of it.
type state struct {
	name string
	// make brings the state about, and mend ends it. Neither need wait for the effect.
	make, mend func(rig)
	// alone is the summary with a kubeconfig alone, such as "Unhealthy apiserver.tokens@cp3". withSSH is the same
	// unless it is set.
	alone, withSSH string
	// names is a phrase that some finding must hold, with every kind of access that gives one.
	names string
	// also makes further demands while the state lasts.
	also func(rig)
}

// tryStates makes states that are independent of each other together, since recovering takes most of the time.
// It demands exactly their findings, and leaves the cluster healthy.
func (r rig) tryStates(states ...state) {
	r.Helper()
	var names, alone, withSSH []string
	for _, s := range states {
		if s.withSSH == "" {
			s.withSSH = s.alone
		}
		names, alone, withSSH = append(names, s.name), append(alone, s.alone), append(withSSH, s.withSSH)
	}
	r.step(strings.Join(names, ", "), func(r rig) {
		r.Cleanup(func() {
			for _, s := range slices.Backward(states) {
				s.mend(r)
			}
			r.settlesOn("", "Healthy")
			r.settlesOn(r.inventory(), "Healthy")
		})
		for _, s := range states {
			s.make(r)
		}
		reports := []health.Report{r.settlesOn("", together(alone)), r.settlesOn(r.inventory(), together(withSSH))}
		r.kubectl("cp-health").logged()
		for i, s := range states {
			r.isNamed(s.names, alone[i], reports[0])
			r.isNamed(s.names, withSSH[i], reports[1])
			if s.also != nil {
				s.also(r)
			}
		}
	})
}

// settlesOn is diagnoses, but for the warnings of a crash loop. The states kill processes, and a third kill in one
// lab would hold the test up for the two minutes that such a warning lasts.
func (r rig) settlesOn(args, want string) (report health.Report) {
	r.Helper()
	r.eventually(3*time.Minute, func() error {
		var p *process
		report, p = r.report(args)
		report.Findings = slices.DeleteFunc(report.Findings, func(f health.Finding) bool {
			return f.Check == health.CheckComponentCrashLoop && f.Severity == health.SeverityWarning
		})
		if summary(report) != want {
			return fmt.Errorf("%s says %q, want %q\n%+v", p.line, summary(report), want, report.Findings)
		}
		return nil
	})
	return report
}

// together is the summary of a cluster that is in several states at once.
func together(summaries []string) string {
	status, findings := health.Healthy, []string{}
	for _, one := range summaries {
		words := strings.Fields(one)
		if status != health.Unhealthy && words[0] != string(health.Healthy) {
			status = health.Status(words[0])
		}
		findings = append(findings, words[1:]...)
	}
	slices.Sort(findings)
	return strings.Join(append([]string{string(status)}, findings...), " ")
}

// isNamed demands the phrase in one of the findings that a summary lists, if it lists any.
func (r rig) isNamed(phrase, wanted string, report health.Report) {
	r.Helper()
	own := strings.Fields(wanted)[1:]
	names := func(f health.Finding) bool {
		return slices.Contains(own, f.Check+"@"+f.Subject) && strings.Contains(f.Subject+": "+f.Message, phrase)
	}
	if len(own) > 0 && !slices.ContainsFunc(report.Findings, names) {
		r.Errorf("none of %v names %q: %+v", own, phrase, report.Findings)
	}
}

// keepOriginals copies files of a host aside, unless they have been since restoreOriginals was last called.
func (r rig) keepOriginals(host string, paths ...string) {
	r.on(host, "for path in "+strings.Join(paths, " ")+`; do
		mkdir -p "/root/originals${path%/*}"; [ -e "/root/originals$path" ] || cp -pL "$path" "/root/originals$path"
	done`)
}

// restoreOriginals puts back all that keepOriginals has kept on a host.
func (r rig) restoreOriginals(host string) {
	r.on(host, `[ -d /root/originals ] || exit 0
		cd /root/originals; find . -type f | while read -r path; do cat "$path" >"/$path"; done
		cd /; rm -r /root/originals`)
}

// editFile applies a sed script to a host's file, and keeps the original. It leaves no second file in the directory.
func (r rig) editFile(host, path, script string) {
	r.keepOriginals(host, path)
	r.on(host, fmt.Sprintf("sed -E %s %s >/tmp/edited; cat /tmp/edited >%[2]s", health.ShellQuote(script), path))
}

// setComponentFlag sets NAME=VALUE in a component's manifest.
func (r rig) setComponentFlag(host, component, flag string) {
	name, _, _ := strings.Cut(flag, "=")
	script := fmt.Sprintf(`/- --%s=/d; s|^( +)- %s$|&\n\1- --%s|`, name, component, flag)
	r.editFile(host, manifests+component+".yaml", script)
}

// killAndRestart kills processes, and restarts the kubelet to clear its back-off.
func (r rig) killAndRestart(host string, processes ...string) {
	r.on(host, "kill -9 $(pidof "+strings.Join(processes, " ")+") 2>/dev/null || true; systemctl restart kubelet")
}

// deleteDespiteRestarts repeats a deletion, since another state may just have killed an apiserver. One that has
// started again forbids every request until it has read the roles, and the balancer may not have noticed the gap.
func (r rig) deleteDespiteRestarts(objects string) {
	r.Helper()
	r.succeedsWithin(time.Minute, "delete --ignore-not-found "+objects)
}

// signAgain has the cluster's CA sign FILE.key as FILE.crt. The names are subjectAltName's, and may be empty.
func (r rig) signAgain(host, file, subject string, days int, names string) {
	extensions := `extendedKeyUsage=serverAuth,clientAuth\n`
	if names != "" {
		extensions += "subjectAltName=" + names + `\n`
	}
	r.on(host, fmt.Sprintf(`printf '%s' >/tmp/extensions
		openssl req -new -key %s.key -subj '%s' |
			openssl x509 -req -CA %sca.crt -CAkey %[4]sca.key -days %d -extfile /tmp/extensions -out %[2]s.crt`,
		extensions, file, subject, pkiDir, days))
}
