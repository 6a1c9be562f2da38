//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// process is a kubectl command that has been started.
type process struct {
	rig
	cmd            *exec.Cmd
	line           string
	stdout, stderr syncBuffer
	code           int
	took           time.Duration
	done           chan struct{}
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// command runs in the lab's network, as an operator whose SSH key and known hosts are the lab's.
func (r rig) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := r.lab.Command(ctx, name, args...)
	cmd.Env = append(cmd.Env, "HOME="+r.lab.Home())
	return cmd
}

// start runs kubectl with the words of line, and then args as they are.
func (r rig) start(line string, args ...string) *process {
	r.Helper()
	args = append(strings.Fields(line), args...)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	p := &process{
		rig:  r,
		cmd:  r.command(ctx, "kubectl", args...),
		line: "kubectl " + strings.Join(args, " "),
		done: make(chan struct{}),
	}
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = io.MultiWriter(&p.stderr, &progressReader{timeline: r.timeline})
	began := time.Now()
	r.Cleanup(func() { cancel(); <-p.done })
	if err := p.cmd.Start(); err != nil {
		close(p.done)
		r.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait()
		p.code = p.cmd.ProcessState.ExitCode()
		p.took = time.Since(began)
		if strings.HasPrefix(args[0], "cp-") || args[0] == "logs" {
			r.holdsNoSecret(p.line, p.output())
		}
	}()
	return p
}

func (r rig) kubectl(line string, args ...string) *process {
	r.Helper()
	return r.start(line, args...).wait()
}

// get returns the output of a command that must succeed.
func (r rig) get(line string, args ...string) string {
	r.Helper()
	return strings.TrimSpace(r.kubectl(line, args...).exits(0).stdout.String())
}

func (p *process) wait() *process { <-p.done; return p }

func (p *process) output() string { return p.stderr.String() + p.stdout.String() }

func (p *process) String() string { return fmt.Sprintf("$ %s\n%s", p.line, p.output()) }

// failure is nil if the command has ended with exit code 0.
func (p *process) failure() error {
	if p.code != 0 {
		return fmt.Errorf("exit code %d:\n%s", p.code, p)
	}
	return nil
}

// exits waits, and demands the exit code and that the output holds each of the phrases.
func (p *process) exits(code int, phrases ...string) *process {
	p.Helper()
	if p.wait().code != code {
		p.Fatalf("exit code %d, want %d:\n%s", p.code, code, p)
	}
	for _, phrase := range phrases {
		if !strings.Contains(p.output(), phrase) {
			p.Fatalf("the output lacks %q:\n%s", phrase, p)
		}
	}
	return p
}

// says is like exits, but the phrases may be wrapped over several lines, and a missing one lets the test go on.
func (p *process) says(code int, phrases ...string) *process {
	p.Helper()
	output := strings.Join(strings.Fields(p.exits(code).String()), " ")
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			p.Errorf("the output lacks %q:\n%s", phrase, p)
		}
	}
	return p
}

func (p *process) logged() *process {
	p.Helper()
	p.Log(p)
	return p
}

// reaches waits until the running command has written the phrase.
func (p *process) reaches(phrase string) *process {
	p.Helper()
	for !strings.Contains(p.output(), phrase) {
		select {
		case <-p.done:
			return p.exits(p.code, phrase)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return p
}

func (p *process) signal(signal os.Signal) *process {
	p.Helper()
	p.must(p.cmd.Process.Signal(signal))
	return p.wait()
}

// eventually repeats check until it returns nil.
func (r rig) eventually(limit time.Duration, check func() error) {
	r.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(500 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.Fatalf("still, after %s: %v", limit, err)
		}
	}
}

// succeedsWithin repeats a kubectl command until it succeeds.
func (r rig) succeedsWithin(limit time.Duration, line string, args ...string) {
	r.Helper()
	r.eventually(limit, func() error { return r.kubectl(line, args...).failure() })
}

// awaitOutput repeats a kubectl command until its output holds the phrase, and returns that output.
func (r rig) awaitOutput(limit time.Duration, line, phrase string) (out string) {
	r.Helper()
	r.eventually(limit, func() error {
		p := r.kubectl(line)
		out = p.stdout.String()
		if !strings.Contains(out, phrase) {
			return fmt.Errorf("the output lacks %q:\n%s", phrase, p)
		}
		return nil
	})
	return out
}

// report runs cp-health, and checks that its exit code matches its verdict.
func (r rig) report(args string) (health.Report, *process) {
	r.Helper()
	p := r.startReports(args)[0]
	return p.report(), p
}

// startReports starts a cp-health for each set of arguments.
func (r rig) startReports(args ...string) []*process {
	r.Helper()
	var started []*process
	for _, line := range args {
		started = append(started, r.start("cp-health -o json "+line))
	}
	return started
}

func (p *process) report() health.Report {
	p.Helper()
	var report health.Report
	if err := json.Unmarshal([]byte(p.wait().stdout.String()), &report); err != nil {
		p.Fatalf("%v:\n%s", err, p)
	}
	p.exits(map[health.Status]int{health.Healthy: 0, health.Unhealthy: 1, health.Unknown: 3}[report.Status])
	return report
}

// summary is a report as "STATUS check@subject check@subject", with the findings sorted.
func summary(report health.Report) string {
	var findings []string
	for _, f := range report.Findings {
		if !comesWithTheLab(f) {
			findings = append(findings, f.Check+"@"+f.Subject)
		}
	}
	slices.Sort(findings)
	return strings.Join(append([]string{string(report.Status)}, findings...), " ")
}

// diagnoses waits until cp-health says exactly want, as a summary. A fault takes some seconds to
// show, and to pass, so earlier answers may differ.
func (r rig) diagnoses(args, want string) health.Report {
	r.Helper()
	return r.allDiagnose([]string{args}, want)[0]
}

// allDiagnose is diagnoses for several sets of arguments, which run together and must all say want at once.
func (r rig) allDiagnose(args []string, want string) []health.Report {
	r.Helper()
	reports := make([]health.Report, len(args))
	earlier := make([]string, len(args))
	var times []time.Duration
	r.eventually(3*time.Minute, func() (err error) {
		times = nil
		for i, p := range r.startReports(args...) {
			reports[i] = p.report()
			times = append(times, p.took.Round(10*time.Millisecond))
			got := summary(reports[i])
			if got == want {
				continue
			}
			if got != earlier[i] {
				r.Logf("meanwhile, run %d of %d: %s in %s", i+1, len(args), got, times[i])
			}
			earlier[i] = got
			findings, _ := json.MarshalIndent(reports[i].Findings, "", " ")
			err = fmt.Errorf("%s says %q, want %q\n%s", p.line, got, want, findings)
		}
		return err
	})
	r.Logf("%s in %v", want, times)
	return reports
}

func (r rig) equal(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func nodeNames(report health.Report) []string {
	var names []string
	for _, node := range report.Nodes {
		names = append(names, node.Name)
	}
	return names
}

func leaderOf(report health.Report) string {
	for _, member := range report.Etcd.Members {
		if member.Role == "leader" {
			return member.Host
		}
	}
	return ""
}
