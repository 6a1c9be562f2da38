package health

// CheckAPILatency is explained in docs/checks.md.
const CheckAPILatency = "api.latency"
