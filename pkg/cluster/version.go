package cluster

// VersionOwner is a Cluster API object that sets the version of Kubernetes for some Machines.
type VersionOwner struct {
	// Field holds Version.
	Field   Field  `json:"field"`
	Version string `json:"version"`
	// TemplateField holds Template, the name of the provider's machine template. Both are empty for a topology, whose
	// ClusterClass chooses that.
	TemplateField Field  `json:"templateField,omitzero"`
	Template      string `json:"template,omitempty"`
	TemplateGroup string `json:"templateGroup,omitempty"`
	TemplateKind  string `json:"templateKind,omitempty"`
	// OnDelete is true for a MachineDeployment that replaces a Machine only when somebody deletes it.
	OnDelete bool `json:"onDelete,omitempty"`
	// Held names the MachineDeployments whose upgrade a topology defers.
	Held []string `json:"held,omitempty"`
}
