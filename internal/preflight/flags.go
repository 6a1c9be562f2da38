package preflight

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	signingKeyFlag = "service-account-signing-key-file"
	auditLogFlag   = "audit-log-path"
)

// FlagRequest is the flags and files that a command line asks for.
type FlagRequest struct {
	Changes []cluster.ComponentChange
	// Files holds each file's content by its path on the hosts.
	Files map[string][]byte
	// Components get the files that no flag names.
	Components []string
}

// FlagResult is what it takes to give hosts the flags.
type FlagResult struct {
	// Hosts are the chosen ones that lack something, with their edits.
	Hosts []maint.Host
	Flags maint.FlagChanges
	// Notes go with the plan, and NextSteps with the result.
	Notes, NextSteps []string
}

// flagHost is a control-plane host with what has been read from it.
type flagHost struct {
	maint.Host
	chosen     bool
	components map[string]inspect.Component
	files      map[string]nodetemplate.File
	// onTrial names the components whose last change has yet to be judged or reported.
	onTrial []string
}

type flagChecker struct {
	*checker
	FlagRequest
	hosts []*flagHost
	// files holds the paths of each component's files.
	files map[string][]string
}

// Flags compares every control-plane host with a request, and refuses what is not safe one node at a time.
// Only the hosts that chosen names are to change.
func Flags(
	ctx context.Context, in inspect.Inspector, request FlagRequest, all []maint.Host, chosen []string,
) (FlagResult, error) {
	c := &flagChecker{checker: newChecker(in), FlagRequest: request, files: map[string][]string{}}
	for _, h := range all {
		c.hosts = append(c.hosts, c.describe(h, slices.Contains(chosen, h.Name)))
	}
	err := cmp.Or(c.verdict(), c.checkFlags())
	if err == nil {
		err = cmp.Or(c.readFiles(ctx), c.assignFiles())
	}
	if err == nil {
		err = cmp.Or(c.checkSigningKey(), c.checkEncryption(ctx))
	}
	if err != nil {
		return FlagResult{}, err
	}
	result := FlagResult{Flags: maint.FlagChanges{Changes: c.changesWithMounts(), Digests: map[string]string{}}}
	for file, content := range request.Files {
		result.Flags.Digests[file] = inspect.Digest(content)
	}
	var lacking []string
	for _, h := range c.hosts {
		edits := c.editsOf(h, result.Flags.Changes)
		if len(edits) > 0 && h.chosen {
			result.Hosts = append(result.Hosts, maint.Host{Target: h.Target, Edits: edits})
		}
		if !h.chosen && (len(edits) > 0 || h.files == nil) {
			lacking = append(lacking, h.Name)
		}
	}
	result.Flags.Records = c.checkKubeadmConfig(ctx, result.Flags.Changes, lacking)
	c.nameInstallerVariables(ctx, result.Flags.Changes)
	result.Notes, result.NextSteps = c.notes, c.nextSteps
	return result, c.verdict()
}

func (c *flagChecker) describe(h maint.Host, chosen bool) *flagHost {
	described := &flagHost{Host: h, chosen: chosen, components: map[string]inspect.Component{}}
	for _, name := range h.Components {
		component, err := c.Component(h.Target, name)
		if err == nil {
			described.components[name] = component
		} else if chosen && c.changeOf(name).Flags != nil {
			c.fail("flags", h.Name, "Fix that, or name the other nodes with --node.", "%v", err)
		}
	}
	return described
}

func (r FlagRequest) changeOf(component string) cluster.ComponentChange {
	for _, change := range r.Changes {
		if change.Component == component {
			return change
		}
	}
	return cluster.ComponentChange{Component: component}
}

// valuesAfter returns the values that a flag is to have on a host.
func (c *flagChecker) valuesAfter(h *flagHost, component, name string) []string {
	for _, flag := range c.changeOf(component).Flags {
		if flag.Name == name {
			return flag.Values
		}
	}
	return h.components[component].Values(name)
}

// running returns the hosts on which the component could be read.
func (c *flagChecker) running(component string) []*flagHost {
	return plan.Filter(c.hosts, func(h *flagHost) bool { return h.components[component].File != "" })
}

func (c *flagChecker) checkFlags() error {
	for _, change := range c.Changes {
		hosts := c.running(change.Component)
		if !slices.ContainsFunc(hosts, func(h *flagHost) bool { return h.chosen }) {
			return plan.Refuse("Check --node, and that the inventory lists its hosts.",
				"none of these hosts runs %s", change.Component)
		}
		for _, flag := range change.Flags {
			var present [][]string
			for _, h := range hosts {
				present = append(present, h.components[change.Component].Values(flag.Name))
			}
			err := maint.CheckFlag(change.Component, flag, present)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *flagChecker) editsOf(h *flagHost, changes []cluster.ComponentChange) []maint.Edit {
	var edits []maint.Edit
	for _, change := range changes {
		component, runs := h.components[change.Component]
		if !runs {
			continue
		}
		edit := maint.Edit{Component: change.Component}
		var differences []string
		for _, flag := range change.Flags {
			if !slices.Equal(component.Values(flag.Name), flag.Values) {
				differences = append(differences, maint.Difference(flag, component.Values(flag.Name)))
			}
		}
		for _, file := range c.files[change.Component] {
			present, exists := h.files[file]
			if !exists || !bytes.Equal(present.Content, c.Files[file]) {
				edit.Files = append(edit.Files, file)
				differences = append(differences, fileDifference(file, exists))
			}
		}
		edit.Difference = cmp.Or(strings.Join(differences, ", "), c.otherDifference(h, change))
		c.checkEditable(h, change)
		if edit.Difference != "" {
			edits = append(edits, edit)
		}
	}
	return edits
}

func fileDifference(file string, exists bool) string {
	if exists {
		return "other content in " + file
	}
	return "the new file " + file
}

// otherDifference is for a component that has the flags and the files.
func (c *flagChecker) otherDifference(h *flagHost, change cluster.ComponentChange) string {
	component := h.components[change.Component]
	text := string(h.files[component.File].Content)
	edited, err := component.Edit(text, change)
	switch {
	case err == nil && edited != text:
		return "the mounts that its flags need"
	case slices.Contains(h.onTrial, change.Component):
		return "the change that an earlier run has left on trial"
	}
	return ""
}

func (c *flagChecker) checkEditable(h *flagHost, change cluster.ComponentChange) {
	component := h.components[change.Component]
	_, err := component.Edit(string(h.files[component.File].Content), change)
	if err != nil && h.chosen {
		c.fail("flags", h.Name, "Edit it by hand.", "%s cannot be edited: %v", component.File, err)
	}
}
