package health

// The checks of whether the control plane does its job. docs/checks-serving.md explains each.
const (
	CheckAdmissionPolicy  = "admission.policy"
	CheckAdmissionWebhook = "admission.webhook"
	CheckAggregatedAPI    = "api.aggregated"
	CheckAggregation      = "apiserver.aggregation"
	CheckKubeletAccess    = "apiserver.kubelet-access"
	CheckSecrets          = "apiserver.secrets"
	CheckTokens           = "apiserver.tokens"
	CheckElection         = "component.election"
	CheckStandby          = "component.standby"
	CheckHeartbeats       = "node.heartbeats"
	CheckServiceEndpoints = "service.endpoints"
)

// subjectWorkers is the subject of findings on the nodes outside the control plane.
const subjectWorkers = "workers"
