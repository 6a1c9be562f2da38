package cluster

// Flag is the wanted state of one flag of a component.
type Flag struct {
	// Name has no dashes in front.
	Name string `json:"name"`
	// Values is empty if the flag is to be absent. Few flags may be given more than once.
	Values []string `json:"values,omitempty"`
}

// Mount shows a host's file or directory to a static pod, under the same path.
type Mount struct {
	Path string `json:"path"`
	// Writable is true for a directory, which is created if need be, and false for a file that is only read.
	Writable bool `json:"writable,omitempty"`
}

// ComponentChange is an edit of one component's command line and volumes.
type ComponentChange struct {
	// Component is the name of its static pod, such as kube-apiserver.
	Component string `json:"component"`
	Flags     []Flag `json:"flags,omitempty"`
	// Mounts are added unless a volume already shows their paths.
	Mounts []Mount `json:"mounts,omitempty"`
}
