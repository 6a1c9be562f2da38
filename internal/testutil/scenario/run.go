package scenario

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// Run checks every case in the files that match pattern. With UPDATE=1 it rewrites them instead.
//
// Blank lines part the cases. A case is a title after #, lines for [Build], ---- and the expected
// output. A line that begins with > is a question: ask gets its words and the cluster as it stands.
func Run(t *testing.T, pattern string, ask func(t *testing.T, c *Cluster, words []string) string) {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("no file matches %s", pattern)
	}
	update := os.Getenv("UPDATE") == "1"
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		cases := strings.Split(strings.TrimSpace(string(text)), "\n\n")
		for i, text := range cases {
			input, want, _ := strings.Cut(text, "\n----")
			title, _, _ := strings.Cut(strings.TrimPrefix(input, "# "), "\n")
			t.Run(filepath.Base(path)+"/"+title, func(t *testing.T) {
				got := play(t, input, ask)
				cases[i] = input + "\n----\n" + got
				want := strings.TrimSpace(want)
				if got != want && !update {
					t.Errorf("%s\n---- want\n%s\n---- got\n%s", input, want, got)
				}
			})
		}
		if update {
			if err := os.WriteFile(path, []byte(strings.Join(cases, "\n\n")+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func play(t *testing.T, input string, ask func(*testing.T, *Cluster, []string) string) string {
	var (
		c       *Cluster
		answers []string
	)
	for line := range strings.SplitSeq(input, "\n") {
		switch {
		case strings.HasPrefix(line, "#"):
		case strings.HasPrefix(line, ">"):
			result := strings.TrimSpace(ask(t, c, strings.Fields(line[1:])))
			if result != "" {
				answers = append(answers, result)
			}
		case c == nil:
			c = Build(line)
		default:
			c.Apply(line)
		}
	}
	if len(answers) == 0 {
		t.Fatal("the case asks nothing")
	}
	return strings.Join(answers, "\n")
}

// Request reads a count followed by the flags of cp-scale.
func Request(t *testing.T, words []string) scale.Request {
	t.Helper()
	request, flags := scale.Request{Replicas: number(words[0])}, flag.NewFlagSet("scale", flag.ContinueOnError)
	flags.Func("remove", "", func(names string) error { request.Remove = strings.Split(names, ","); return nil })
	flags.StringVar((*string)(&request.Order), "order", string(scale.Oldest), "")
	flags.Func("add", "", func(hosts string) error {
		request.Add = strings.Split(hosts, ",")
		return nil
	})
	flags.BoolVar(&request.PreferUnhealthy, "prefer-unhealthy", false, "")
	flags.BoolVar(&request.MarkOnly, "mark-only", false, "")
	flags.BoolVar(&request.IgnoreGitOps, "ignore-gitops", false, "")
	flags.BoolVar(&request.AllowEven, "allow-even", false, "")
	flags.BoolVar(&request.ExternalEtcd, "etcd", false, "")
	flags.BoolVar(&request.ConvertWorkers, "convert-workers", false, "")
	if err := flags.Parse(words[1:]); err != nil {
		t.Fatal(err)
	}
	return request
}

// Refusal writes a [*health.Refusal] on one line, with its findings' checks and subjects.
func Refusal(err error) string {
	refusal, ok := errors.AsType[*health.Refusal](err)
	if !ok {
		return fmt.Sprint("no refusal: ", err)
	}
	text := "refused: " + refusal.Reason
	for _, finding := range refusal.Findings {
		text += fmt.Sprintf(" [%s %s]", finding.Check, finding.Subject)
	}
	return text
}
