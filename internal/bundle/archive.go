package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// formatVersion changes when a file moves or changes its meaning, and not when one is added.
const formatVersion = 1

// Index is the archive's first file, index.json.
type Index struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Version    int    `json:"version"`
	// Tool is the version of kubectl-cp.
	Tool    string         `json:"tool"`
	Created time.Time      `json:"created"`
	Target  cluster.Target `json:"target"`
	Status  health.Status  `json:"status"`
	Files   []File         `json:"files"`
	Missing []Gap          `json:"missing"`
}

// File is one file of the archive.
type File struct {
	Name string `json:"name"`
	Size int    `json:"size"`
	// Cut is true if there was more: a log has lost its beginning, and any other file its end.
	Cut bool `json:"cut,omitempty"`
}

// Gap is something that could not be collected.
type Gap struct {
	What string `json:"what"`
	Why  string `json:"why"`
}

// entry is a file before it is redacted. It has a document, if it is JSON or YAML, and else text.
type entry struct {
	name     string
	text     string
	document any
	cut      bool
}

var unsafeInName = regexp.MustCompile(`[^\w.@-]|^\.`)

// fileName joins the parts of a name. They come from the cluster, so none may lead out of the archive.
func fileName(parts ...string) string {
	safe := make([]string, len(parts))
	for i, part := range parts {
		safe[i] = unsafeInName.ReplaceAllString(cmp.Or(part, "_"), "_")
	}
	return path.Join(safe...)
}

// Write writes the bundle as a tar archive with gzip. This is the only way out of a Bundle, and everything passes
// through the redactor here, once all that it can learn from has been collected.
func (b *Bundle) Write(w io.Writer) (Index, error) {
	files, contents, err := b.render()
	if err != nil {
		return Index{}, err
	}
	index := Index{
		APIVersion: health.APIVersion,
		Kind:       "Bundle",
		Version:    formatVersion,
		Tool:       b.Tool,
		Created:    time.Now().UTC().Truncate(time.Second),
		Target:     b.Report.Target,
		Status:     b.Report.Status,
		Files:      files,
		Missing:    []Gap{},
	}
	index.Target.Server = b.redactor.Text(index.Target.Server)
	index.Target.Context = b.redactor.Text(index.Target.Context)
	for _, gap := range b.gaps {
		index.Missing = append(index.Missing, Gap{b.redactor.Text(gap.What), b.redactor.Text(gap.Why)})
	}
	slices.SortFunc(index.Missing, func(a, b Gap) int { return cmp.Compare(a.What, b.What) })
	contents["index.json"], err = marshal("index.json", index)
	if err != nil {
		return index, err
	}

	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	root := "cp-bundle-" + index.Created.Format("20060102-150405")
	for _, file := range slices.Concat([]File{{Name: "index.json"}}, files) {
		content := contents[file.Name]
		header := &tar.Header{
			Name:    root + "/" + file.Name,
			Mode:    0o600,
			Size:    int64(len(content)),
			ModTime: index.Created,
		}
		if err := archive.WriteHeader(header); err != nil {
			return index, err
		}
		if _, err := archive.Write(content); err != nil {
			return index, err
		}
	}
	return index, errors.Join(archive.Close(), compressed.Close())
}

// render redacts the entries, and keeps as many as fit. The largest are the ones to go, so the report never does.
func (b *Bundle) render() ([]File, map[string][]byte, error) {
	slices.SortStableFunc(b.entries, func(a, b entry) int { return cmp.Compare(len(a.text), len(b.text)) })
	var files []File
	contents := map[string][]byte{}
	total := 0
	for _, e := range b.entries {
		var content []byte
		if total+len(e.text) <= b.totalLimit {
			var err error
			if content, err = b.redact(e); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", e.name, err)
			}
		}
		if total+max(len(content), len(e.text)) > b.totalLimit {
			b.miss(e.name, fmt.Sprintf("the bundle has reached its limit of %d MiB", b.totalLimit>>20))
			continue
		}
		for contents[e.name] != nil { // Two names may differ only in characters that fileName replaces.
			e.name += "_"
		}
		total += len(content)
		contents[e.name] = content
		files = append(files, File{Name: e.name, Size: len(content), Cut: e.cut})
	}
	slices.SortFunc(files, func(a, b File) int { return cmp.Compare(a.Name, b.Name) })
	return files, contents, nil
}

func (b *Bundle) redact(e entry) ([]byte, error) {
	if e.document == nil {
		return []byte(b.redactor.Text(e.text)), nil
	}
	return marshal(e.name, b.redactor.Document(e.document))
}

func marshal(name string, document any) ([]byte, error) {
	if !strings.HasSuffix(name, ".json") {
		return yaml.Marshal(document)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(document)
	return out.Bytes(), err
}
