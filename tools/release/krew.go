package main

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/yaml"
)

type platform struct {
	Selector struct {
		MatchLabels map[string]string `json:"matchLabels"`
	} `json:"selector"`
	URI    string `json:"uri"`
	SHA256 string `json:"sha256"`
	Bin    string `json:"bin"`
}

// source is krew-manifest.yaml.
type source struct {
	Commands map[string]string `json:"commands"`
	Spec     map[string]any    `json:"spec"`
}

func (r *release) source() (s source, err error) {
	text, err := os.ReadFile(filepath.Join(r.root, "krew-manifest.yaml"))
	if err == nil {
		err = yaml.UnmarshalStrict(text, &s)
	}
	return s, err
}

func (s source) verbs() []string { return slices.Sorted(maps.Keys(s.Commands)) }

// writeIndex writes a manifest for each command, since krew links one name for each.
func (r *release) writeIndex(platforms []platform) error {
	s, err := r.source()
	if err != nil {
		return err
	}
	for _, verb := range s.verbs() {
		s.Spec["version"] = r.version
		s.Spec["shortDescription"] = s.Commands[verb]
		s.Spec["platforms"] = platforms
		manifest, err := yaml.Marshal(map[string]any{
			"apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
			"kind":       "Plugin",
			"metadata":   map[string]string{"name": "cp-" + verb},
			"spec":       s.Spec,
		})
		if err != nil {
			return err
		}
		if err := r.write(filepath.Join("krew-index", "plugins", "cp-"+verb+".yaml"), manifest); err != nil {
			return err
		}
	}
	return nil
}
