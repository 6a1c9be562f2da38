package inspect

import (
	"context"
	_ "embed" // For the script.
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/distro/programs"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
)

//go:embed upgradehost.sh
var upgradeHostScript string

// hostSurvey reads the hosts of one upgrade.
type hostSurvey struct {
	Inspector
	request upgrade.Request
	config  *kubeadm.Config
	// problems remembers what is wrong with the directory of programs, which takes reading them all to tell.
	problems sync.Map
}

// SurveyHosts adds to a survey what SSH shows of the hosts that an upgrade concerns.
func (in Inspector) SurveyHosts(
	ctx context.Context, survey *upgrade.Survey, config *kubeadm.Config, hosts upgrade.Hosts, r upgrade.Request,
) {
	s := &hostSurvey{Inspector: in, request: r, config: config}
	targets := slices.Concat(hosts.Nodes, hosts.Workers)
	nodes := len(targets)
	for _, t := range hosts.Members {
		if !plan.Includes(targets, t.Name) {
			targets = append(targets, t)
		}
	}
	survey.Hosts = make([]upgrade.Host, len(targets))
	commands := make([][]upgrade.Command, len(targets))
	var reads errgroup.Group
	reads.SetLimit(nodesReadAtOnce)
	for i, t := range targets {
		reads.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, 3*readNodeTimeout)
			defer cancel()
			found := &survey.Hosts[i]
			var err error
			if commands[i], err = s.read(ctx, found, t, i < nodes, plan.Includes(hosts.Members, t.Name)); err != nil {
				*found = upgrade.Host{Name: t.Name, Unread: err.Error()}
			}
			return nil
		})
	}
	_ = reads.Wait()
	survey.Commands = append(survey.Commands, slices.Concat(commands...)...)
}

func (s *hostSurvey) read(
	ctx context.Context, found *upgrade.Host, t plan.Target, isNode, isMember bool,
) ([]upgrade.Command, error) {
	if t.Host == "" {
		return nil, errNotInInventory
	}
	out, err := s.SSH(t).Run(ctx, host.Command{Script: upgradeHostScript})
	if err != nil {
		return nil, err
	}
	answers := ParseAnswers(out)
	*found = upgrade.Host{Name: t.Name, PackageManager: answers.One("packages"), FreeBytes: leastFree(answers["free"])}
	var commands []upgrade.Command
	if isMember {
		commands = append(commands, s.readMember(found, t, answers))
	}
	if !isNode || s.request.To == "" {
		return commands, nil
	}
	found.CgroupV1 = answers.One("cgroup") == "v1"
	if s.Upgrade.FromDir != "" {
		problems := s.checkPrograms(programs.Kubernetes(), answers.One("arch"), s.request.To)
		found.ProgramProblems = append(found.ProgramProblems, problems...)
	}
	kubelet, err := s.readKubelet(ctx, found, t)
	if err == nil && !t.Worker {
		if err := s.readEdits(ctx, found, t); err != nil {
			found.EditsUnread = err.Error()
		}
	}
	return append(commands, kubelet), err
}

// leastFree reads kibibytes, and returns -1 if there are none.
func leastFree(answers []string) int64 {
	least := int64(-1)
	for _, answer := range answers {
		if free, err := strconv.ParseInt(answer, 10, 64); err == nil && (least < 0 || free<<10 < least) {
			least = free << 10
		}
	}
	return least
}

func (s *hostSurvey) checkPrograms(set programs.Set, uname, version string) []string {
	check, _ := s.problems.LoadOrStore(uname+" "+version, sync.OnceValue(func() (problems []string) {
		for _, err := range s.Upgrade.FromDir.Check(set, uname, version) {
			problems = append(problems, err.Error())
		}
		return problems
	}))
	return check.(func() []string)()
}

func (s *hostSurvey) readMember(found *upgrade.Host, t plan.Target, answers Answers) upgrade.Command {
	switch {
	case path.Base(strings.TrimSuffix(answers.One("etcd"), " (deleted)")) != "etcd":
		found.ProgramProblems = []string{"its etcd.service does not run etcd itself, as it would not in a container"}
	case s.Upgrade.FromDir == "":
		found.ProgramProblems = []string{"an external etcd has no package to take its programs from"}
	default:
		found.ProgramProblems = slices.Clone(s.checkPrograms(programs.Etcd(), answers.One("arch"), s.request.Etcd))
	}
	flags := map[string]string{}
	for _, name := range answers["etcd-flag"] {
		flags[name] = ""
	}
	// etcd only warns of a variable that it no longer knows. That is harmless unless the setting has a successor.
	if facts := s.Clients.Facts(t.Name); facts != nil && facts.Etcd != nil {
		facts.Etcd.Env.Map(func(key, value string) string {
			if strings.HasPrefix(key, "ETCD_EXPERIMENTAL_") {
				flags[strings.ToLower(strings.TrimPrefix(key, "ETCD_"))] = ""
			}
			return value
		})
	}
	return command(t.Name, upgrade.Etcd, flags, nil)
}

func (s *hostSurvey) readKubelet(ctx context.Context, found *upgrade.Host, t plan.Target) (upgrade.Command, error) {
	kubelet, err := kubeadm.ReadKubelet(ctx, s.SSH(t))
	if err != nil {
		return upgrade.Command{}, err
	}
	flags := maps.Clone(kubelet.OwnFlags)
	if strings.HasPrefix(s.request.To, "v1.35.") { // That one release of kubeadm takes the flag out of its own file.
		delete(flags, "pod-infra-container-image")
	}
	maps.Copy(flags, kubelet.ExtraFlags)
	effective, err := kubelet.EffectiveConfig(ctx, s.SSH(t))
	if err != nil {
		return upgrade.Command{}, err
	}
	var config struct {
		FailCgroupV1 *bool `json:"failCgroupV1"`
	}
	_ = json.Unmarshal(effective, &config) // The kubelet would not run with a file that cannot be read.
	found.KeepsCgroupV1 = config.FailCgroupV1 != nil && !*config.FailCgroupV1 || flags["fail-cgroupv1"] == "false"
	edits, err := ReadAPI(ctx, s.Clients.API, func(ctx context.Context, conn *kube.Conn) (map[string]any, error) {
		return kubelet.Edits(ctx, conn)
	})
	if err != nil {
		found.EditsUnread = err.Error()
	}
	delete(edits, "containerRuntimeEndpoint") // kubeadm keeps that for each node.
	found.Edits = map[string][]string{upgrade.Kubelet: slices.Sorted(maps.Keys(edits))}
	return command(t.Name, upgrade.Kubelet, flags, effective), nil
}

func (s *hostSurvey) readEdits(ctx context.Context, found *upgrade.Host, t plan.Target) error {
	current, _, err := kubeadm.ReadManifests(ctx, s.SSH(t))
	if err != nil {
		return err
	}
	renderer := kubeadm.Renderer{Host: s.SSH(t), Config: s.config, Node: t.Name, Current: current}
	base, exact, err := renderer.Base(ctx, "kubeadm")
	if err != nil {
		return err
	}
	for component, pod := range current {
		found.Edits[component] = nodetemplate.Revision{Base: base[component], Current: pod, InexactBase: !exact}.Edits()
	}
	return nil
}

// UpgradeSettings are the user's choices for an upgrade that a later run may change.
type UpgradeSettings struct {
	// FromDir is empty if the programs come from packages.
	FromDir programs.Directory
}
