//go:build e2e

package e2e

import (
	"fmt"
	"html"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestPictures takes the manual's pictures, for make pictures.
func TestPictures(t *testing.T) {
	dir := os.Getenv("LAB_PICTURES")
	if dir == "" {
		t.Skip("make pictures runs this")
	}
	r := up(t, lab.FreshKubeadm)
	take := func(name, line, last string) {
		screen := r.terminal(line)
		screen.shows(last)
		shown, _, _ := strings.Cut(screen.tmux("capture-pane", "-p", "-e", "-S", "-"), "[exit ")
		r.must(os.MkdirAll(dir, 0o755))
		picture := svgOf("$ kubectl " + line + "\n" + strings.TrimRight(shown, " \n"))
		r.must(os.WriteFile(filepath.Join(dir, name+".svg"), []byte(picture), 0o644))
	}
	r.get("cp-lb sync --prune --yes --lb-host lb" + r.inventory())
	r.diagnoses("", "Healthy")
	r.must(r.lab.Host("cp2").Cut(2380))
	r.diagnoses("", "Unhealthy etcd.isolated@cp2")
	take("health", "cp-health", "[exit 1]")
	t.Chdir(filepath.Dir(r.lab.Inventory()))
	take("scale", "cp-scale -i inventory.yaml --lb-host lb --replicas 3 --remove cp2", "to go ahead")
}

var colourOrText = regexp.MustCompile("\x1b\\[([0-9;]*)m|([^\x1b]+)")

// svgOf draws a terminal's text, with the few colours that the plugin uses.
func svgOf(screen string) string {
	const cell, lineHeight, margin = 8.4, 18, 16
	var (
		body  strings.Builder
		style textStyle
	)
	lines := strings.Split(screen, "\n")
	for row, line := range lines {
		column := 0
		for _, match := range colourOrText.FindAllStringSubmatch(line, -1) {
			codes, text := match[1], match[2]
			if text == "" {
				style.apply(codes)
			}
			if strings.TrimSpace(text) != "" {
				fmt.Fprintf(&body, `<text x="%.1f" y="%d"%s%s>%s</text>`+"\n",
					margin+cell*float64(column), margin+14+lineHeight*row,
					style.colour, style.weight, html.EscapeString(strings.TrimRight(text, " ")))
			}
			column += utf8.RuneCountInString(text)
		}
	}
	const svg = `<svg xmlns="http://www.w3.org/2000/svg" xml:space="preserve" width="%.0f" height="%d" ` +
		`font-family="DejaVu Sans Mono,Menlo,monospace" font-size="14" fill="#e6edf3" style="white-space:pre">
<rect width="100%%" height="100%%" rx="6" fill="#161b22"/>
%s</svg>
`
	return fmt.Sprintf(svg, 2*margin+80*cell, 2*margin+lineHeight*len(lines), &body)
}

// textStyle holds the attributes of an SVG text element.
type textStyle struct{ colour, weight string }

// apply takes the parameters of an SGR escape sequence.
func (s *textStyle) apply(codes string) {
	fills := map[string]string{"31": ` fill="#ff7b72"`, "32": ` fill="#56d364"`, "35": ` fill="#d2a8ff"`}
	for code := range strings.SplitSeq(codes, ";") {
		switch code {
		case "", "0":
			*s = textStyle{}
		case "1":
			s.weight = ` font-weight="bold"`
		case "31", "32", "35", "39":
			s.colour = fills[code]
		}
	}
}
