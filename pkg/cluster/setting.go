package cluster

import "strings"

// SettingKind says where a component takes a [Setting] from.
type SettingKind string

// The kinds of [Setting].
const (
	SettingFlag     SettingKind = "Flag"
	SettingVariable SettingKind = "Variable"
	SettingMount    SettingKind = "Mount"
	SettingImage    SettingKind = "Image"
	// SettingCommand is the words of a command line that belong to no flag.
	SettingCommand SettingKind = "Command"
	// SettingField is a field of the kubelet's configuration.
	SettingField SettingKind = "Field"
	// SettingFile is the content of the file that a flag names. Its value is a digest.
	SettingFile SettingKind = "File"
)

// Setting is one thing that decides how a component behaves.
type Setting struct {
	Kind SettingKind `json:"kind"`
	// Name is a flag without its dashes, a variable, a field, or the path of a mount in the container.
	Name string `json:"name,omitempty"`
	// Values has one entry each time that it is given. That of a mount is the path on the host.
	Values []string `json:"values,omitempty"`
	// Secret is true if the values must not be shown.
	Secret bool `json:"secret,omitempty"`
}

// Label names the setting without its value. It is unique within one container.
func (s Setting) Label() string {
	switch s.Kind {
	case SettingFlag:
		return "--" + s.Name
	case SettingVariable:
		return "$" + s.Name
	case SettingMount:
		return "the mount " + s.Name
	case SettingFile:
		return "the file of --" + s.Name
	case SettingImage:
		return "the image"
	case SettingCommand:
		return "the command"
	}
	return s.Name
}

// Value is all the values, joined as a flag that takes a list would have them.
func (s Setting) Value() string { return strings.Join(s.Values, ",") }

// Drift is a setting in which a manifest differs from what kubeadm would write.
type Drift struct {
	// Setting has no Values if the manifest lacks it.
	Setting
	// Kubeadm holds the values that kubeadm would give it, and none if kubeadm would leave it out.
	Kubeadm []string `json:"kubeadm,omitempty"`
}
