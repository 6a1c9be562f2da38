package cluster

import "time"

// Serving is what a thorough observation saw of whether the control plane does its job.
// Each failure in it was seen twice, or is certain. What could not be seen is in [Snapshot.NotChecked].
type Serving struct {
	// Admission lists the fail-closed webhooks and the admission policies that stop writes.
	Admission []AdmissionFault `json:"admission,omitempty"`
	// APIServers are those that were ready, and could be asked with the kubeconfig's credentials.
	APIServers []APIServerDuties `json:"apiServers,omitempty"`
	// Aggregated lists the APIs that other servers provide through the apiservers.
	Aggregated []AggregatedAPI `json:"aggregated,omitempty"`
	// Candidates lists the schedulers and controller managers that run, and are unfit to lead.
	Candidates []Candidate `json:"candidates,omitempty"`
	// Service and Heartbeats are nil if they could not be read.
	Service    *KubernetesService `json:"service,omitempty"`
	Heartbeats *Heartbeats        `json:"heartbeats,omitempty"`
	// Recovered is when an apiserver last started, or a leader last took its Lease.
	Recovered time.Time `json:"recovered,omitzero"`
}

// AdmissionFault is a webhook or a policy that fails writes whatever they hold.
type AdmissionFault struct {
	// Kind and Object name what puts it in force, such as a ValidatingWebhookConfiguration. They are empty if that
	// could not be read.
	Kind   string `json:"kind,omitempty"`
	Object string `json:"object,omitempty"`
	// Name is the webhook's or the policy's.
	Name   string `json:"name"`
	Policy bool   `json:"policy,omitempty"`
	// Denies is true if it answers, with a denial.
	Denies bool `json:"denies,omitempty"`
	// Namespace and Service name a webhook's backend, unless it has a URL.
	Namespace string `json:"namespace,omitempty"`
	Service   string `json:"service,omitempty"`
	Cause     string `json:"cause"`
	// Only names the apiservers on which it fails, if it works on others.
	Only []string `json:"only,omitempty"`
	// Stops lists the writes that every cluster needs and that it stops at large, such as "create pods".
	Stops []string `json:"stops,omitempty"`
	// Scope describes the writes that it is for.
	Scope string `json:"scope,omitempty"`
}

// The writes in [AdmissionFault.Stops] that other faults follow from.
const (
	WriteCreatePods   = "create pods"
	WriteBindPods     = "create pods/binding"
	WriteUpdateLeases = "update leases"
)

// APIServerDuties is how one apiserver does what /readyz does not cover.
type APIServerDuties struct {
	// Node is empty for whichever apiserver is behind the endpoint, where none can be asked by itself.
	Node string `json:"node,omitempty"`
	// RefusesTokensOf names the nodes whose apiservers sign tokens that this one does not accept.
	RefusesTokensOf []string `json:"refusesTokensOf,omitempty"`
	// Reads, Kubelets and Aggregated hold its results by resource, by node and by APIService.
	Reads      map[string]ProbeResult `json:"reads,omitempty"`
	Kubelets   map[string]ProbeResult `json:"kubelets,omitempty"`
	Aggregated map[string]ProbeResult `json:"aggregated,omitempty"`
}

// AggregatedAPI is an APIService that has a backend.
type AggregatedAPI struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	// Unavailable is why its condition Available is False.
	Unavailable string `json:"unavailable,omitempty"`
}

// Candidate is a scheduler or a controller manager that is unfit to lead.
type Candidate struct {
	Node      string `json:"node"`
	Component string `json:"component"`
	// API is how its own request to the API ended.
	API ProbeResult `json:"api"`
	// NoElection is true if it acts without holding the Lease.
	NoElection bool `json:"noElection,omitempty"`
}

// KubernetesService is where the Service "kubernetes" sends the requests of pods.
type KubernetesService struct {
	Addresses []string `json:"addresses,omitempty"`
	Port      int      `json:"port,omitempty"`
	// Changed is when its endpoints last changed.
	Changed time.Time `json:"changed,omitzero"`
	// Identities holds when each apiserver last renewed its identity Lease. They are read only if Addresses and the
	// nodes disagree.
	Identities []time.Time `json:"identities,omitempty"`
	// Unreachable lists the addresses that nodes advertise, and at which nothing answers.
	Unreachable []string `json:"unreachable,omitempty"`
	// OtherPort names the nodes whose apiservers have another port, and on which nothing listens on Port.
	OtherPort []string `json:"otherPort,omitempty"`
	// Etcdctl is the pod in kube-system in which etcdctl can remove an address, followed by its flags.
	Etcdctl []string `json:"etcdctl,omitempty"`
}

// Heartbeats is the workers' Leases, or in a large cluster a sample of them.
type Heartbeats struct {
	Workers int `json:"workers"`
	// Silent names the workers whose Leases have run out.
	Silent []string `json:"silent,omitempty"`
}
