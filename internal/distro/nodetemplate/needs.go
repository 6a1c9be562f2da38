package nodetemplate

import corev1 "k8s.io/api/core/v1"

// Need is a path on its host that a static pod reads.
type Need struct {
	Path string
	// Flag is the flag that names it, if one does.
	Flag string
	// MayBeDir is true if, should it be a directory, all of its files are configuration.
	MayBeDir bool

	ref reference
}

// NeedsOf returns what a pod needs of its host, other than the files that every system has.
func NeedsOf(pod *corev1.Pod, pkiDir string) []Need {
	needs := needsAmong(referencesOf(pod))
	for i, need := range needs {
		needs[i].MayBeDir = isConfigurationDir(need.Path, Cluster{PKIDirs: []string{pkiDir}})
		for _, arg := range argumentsOf(need.ref.container) {
			if arg.value == need.ref.file {
				needs[i].Flag = arg.flag
			}
		}
	}
	return needs
}

// Nested returns what the file names in turn, given its content.
func (n Need) Nested(content []byte) []Need { return needsAmong(n.ref.nested(content)) }

func needsAmong(references []reference) []Need {
	var needs []Need
	for _, ref := range references {
		file := ref.onHost()
		if file != "" && !ref.socket && !isHostSpecific(file, Cluster{}) {
			needs = append(needs, Need{Path: file, ref: ref})
		}
	}
	return needs
}
