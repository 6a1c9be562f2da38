package nodetemplate

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// Revision is the three manifests of one component that an upgrade merges.
type Revision struct {
	// Base is what kubeadm makes for the version that runs, and Next what it makes for the new one.
	Base, Next *corev1.Pod
	// Current is what runs. Whatever sets it apart from Base was done by hand, or by a patch.
	Current *corev1.Pod
	// InexactBase is true if Base is from another minor release of kubeadm than the one that wrote Current.
	// A flag that only Base has may then be kubeadm's own addition, and not somebody's removal.
	InexactBase bool
}

// Merge returns Next, with every difference between Base and Current applied to it.
func (r Revision) Merge() (*corev1.Pod, error) {
	var documents [3][]byte
	for i, pod := range []*corev1.Pod{r.Base, r.Current, r.Next} {
		var err error
		if documents[i], err = json.Marshal(withoutProgram(pod)); err != nil {
			return nil, err
		}
	}
	patch, err := strategicpatch.CreateTwoWayMergePatch(documents[0], documents[1], corev1.Pod{})
	if err != nil {
		return nil, err
	}
	document, err := strategicpatch.StrategicMergePatch(documents[2], patch, corev1.Pod{})
	if err != nil {
		return nil, err
	}
	merged := &corev1.Pod{}
	if err := json.Unmarshal(document, merged); err != nil {
		return nil, err
	}
	main := MainContainer(merged)
	main.Image = r.image()
	main.Command = r.command()
	return merged, nil
}

// MainContainer returns the container that has the pod's name, or else the first. A sidecar may come before it.
func MainContainer(pod *corev1.Pod) *corev1.Container {
	at := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == pod.Name })
	return &pod.Spec.Containers[max(at, 0)]
}

// withoutProgram leaves out the fields that a strategic merge would treat as a whole.
func withoutProgram(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	main := MainContainer(pod)
	main.Image, main.Command, main.Args = "", nil, nil
	return pod
}

// SplitImage separates an image's tag from its repository, and drops any digest.
func SplitImage(image string) (repository, tag string) {
	image, _, _ = strings.Cut(image, "@")
	colon := strings.LastIndexByte(image, ':')
	if colon <= strings.LastIndexByte(image, '/') {
		return image, ""
	}
	return image[:colon], image[colon+1:]
}

// image keeps a repository that was chosen by hand.
func (r Revision) image() string {
	base, _ := SplitImage(MainContainer(r.Base).Image)
	current, _ := SplitImage(MainContainer(r.Current).Image)
	next := MainContainer(r.Next).Image
	if current == base {
		return next
	}
	_, tag := SplitImage(next)
	return current + ":" + tag
}

func flagValues(pod *corev1.Pod) map[string][]string {
	values := map[string][]string{}
	for _, arg := range argumentsOf(MainContainer(pod)) {
		values[arg.flag] = append(values[arg.flag], arg.value)
	}
	return values
}

// command keeps the words that were set by hand, and takes the rest from Next.
func (r Revision) command() []string {
	base, current := flagValues(r.Base), flagValues(r.Current)
	byHand := func(flag string) bool {
		removedByKubeadm := r.InexactBase && current[flag] == nil
		return !slices.Equal(base[flag], current[flag]) && !removedByKubeadm
	}
	var program, flags []argument
	for _, arg := range argumentsOf(MainContainer(r.Next)) {
		if arg.flag != "" && !byHand(arg.flag) {
			flags = append(flags, arg)
		}
	}
	for _, arg := range argumentsOf(MainContainer(r.Current)) {
		if arg.flag == "" {
			program = append(program, arg)
		} else if byHand(arg.flag) {
			flags = append(flags, arg)
		}
	}
	var words []string
	for _, arg := range slices.Concat(program, withoutRivalFlags(flags)) {
		words = append(words, arg.words...)
	}
	return words
}

// withoutRivalFlags is for etcd 3.6, which does not start with both an --experimental flag and its successor.
// kubeadm sets only the successors, so the former is the operator's, and wins.
func withoutRivalFlags(flags []argument) []argument {
	has := func(name string) bool {
		return slices.ContainsFunc(flags, func(arg argument) bool { return arg.flag == name })
	}
	return slices.DeleteFunc(slices.Clone(flags), func(arg argument) bool {
		isCorruptCheck := arg.flag == "feature-gates" && arg.value == "InitialCorruptCheck=true"
		return has("experimental-"+arg.flag) || isCorruptCheck && has("experimental-initial-corrupt-check")
	})
}

// Edits names what sets Current apart from Base, which is what kubeadm alone would lose. It shows no value.
func (r Revision) Edits() []string {
	base, current := settingsOf(r.Base), settingsOf(r.Current)
	names := slices.Concat(slices.Collect(maps.Keys(base)), slices.Collect(maps.Keys(current)))
	slices.Sort(names)
	var edits []string
	for _, name := range slices.Compact(names) {
		_, present := current[name]
		switch {
		// kubeadm writes these for a member that joins, and etcd reads them only then.
		case strings.HasPrefix(name, "--initial-cluster"):
		case base[name].value == current[name].value, !present && r.InexactBase:
		case !present:
			edits = append(edits, "the removal of "+name)
		default:
			edits = append(edits, name)
		}
	}
	if r.InexactBase {
		return edits
	}
	was, is := MainContainer(r.Base), MainContainer(r.Current)
	probes := func(c *corev1.Container) []*corev1.Probe {
		return []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe}
	}
	if !equality.Semantic.DeepEqual(probes(was), probes(is)) {
		edits = append(edits, "its probes")
	}
	if !equality.Semantic.DeepEqual(was.Resources, is.Resources) {
		edits = append(edits, "its resources")
	}
	return edits
}
