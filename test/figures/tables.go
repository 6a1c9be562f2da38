package main

import "slices"

const (
	ratio        = "%.2fx"
	count        = "%.0f"
	seconds      = "%.0f s"
	milliseconds = "%.0f ms"
	megabytes    = "%.0f MB"
)

// tables returns each table by the name in its marker.
func tables() map[string]table {
	underWriters := []string{"Job", "By", "Runs", "Writes", "Failed", "Over 1 s", "Slowest", "Took", "Met"}
	targets := []string{"Case", "Measured", "Target", "Met"}
	sizes := []string{"Command", "200 MB: time", "Ratio", "Memory", "2 GB: time", "Ratio", "Memory"}
	return map[string]table{
		"changes":  {underWriters, changes()},
		"times":    {targets, times()},
		"etcd":     {underWriters, etcdMaintenance()},
		"backup":   {sizes, backups()},
		"health":   {targets, health()},
		"distance": {targets, distance()},
		"rollout":  {targets, rollout()},
	}
}

func changes() []row {
	beside := func(job, command, benchmark string) []row {
		return []row{writes(job, command, benchmark, "ours", true), writes("", "usual", benchmark, "usual", false)}
	}
	return slices.Concat(
		beside("3 nodes to 5 to 3", "`cp-scale`", "Kubeadm"),
		beside("3 Machines to 1", "`cp-scale`", "ClusterAPI"),
		beside("1 external member to 3 to 1", "`--etcd`", "ExternalEtcd"),
		beside("Restart", "`--restart`", "RoutineWork/restart"),
		beside("Reboot", "`--reboot`", "RoutineWork/reboot"),
		beside("An apiserver's flag", "`--set`", "RoutineWork/set"),
		beside("Certificates", "`--expired`", "RoutineWork/renew"),
		beside("1.33 to 1.34", "`cp-upgrade`", "Upgrade/all"))
}

func times() []row {
	const ours, usual = "Recovery/ours", "Recovery/usual"
	return []row{
		figure{"Growing from 3 to 5, against bare `kubeadm join`", "Kubeadm", "x-kubeadm-join", ratio}.atMost(1.3),
		figure{"An upgrade, against kubeadm's procedure", "Upgrade/all", "x-usual", ratio}.atMost(1.25),
		figure{"From the loss of two hosts of three until the API serves", ours, "api-s", seconds}.atMost(60),
		figure{"The same with `--force-new-cluster` by hand", usual, "api-s", seconds}.plain(),
		figure{"A restore on three nodes", "Restore", "ours-s", seconds}.plain(),
		figure{"The same with `etcdutl` by hand", "Restore", "usual-s", seconds}.plain(),
		figure{"`cp-health` over SSH, with a database of 2 GB", "Maintenance", "health-ms", milliseconds}.plain(),
	}
}

func etcdMaintenance() []row {
	return []row{
		writes("None", "", "Maintenance", "idle", false),
		writes("`defrag`", "SSH", "Maintenance", "defrag", true),
		writes("", "`etcdctl`", "Maintenance", "defrag-usual", false),
		writes("`snapshot`", "SSH", "Maintenance", "snapshot-ssh", true),
		writes("", "A kubeconfig", "Maintenance", "snapshot-kubeconfig", true),
		writes("`cp-health --deep`", "SSH", "Maintenance", "deep", true),
		writes("", "A kubeconfig", "Maintenance", "deep-kubeconfig", true),
		writes("A swap", "SSH", "Maintenance", "swap", true),
	}
}

func backups() []row {
	return []row{
		timeAndMemory("`etcdctl snapshot save`", "etcdctl"),
		timeAndMemory("`backup` to a directory", "dir"),
		timeAndMemory("The same, encrypted", "encrypted"),
		timeAndMemory("Encrypted, to SeaweedFS", "s3"),
		timeAndMemory("`backup verify`", "verify"),
	}
}

func health() []row {
	const certificates, kubeconfig, large = "Health/certificates", "Health/kubeconfig", "Health/large"
	const member, host = "Health/dropped/member", "Health/dropped/host"
	return []row{
		figure{"With etcd's certificates", certificates, "health-ms", milliseconds}.plain(),
		figure{"The same, against `kubectl get nodes`", certificates, "x-get-nodes", ratio}.atMost(3),
		figure{"The same, in the client's processor time", certificates, "x-get-nodes-cpu", ratio}.plain(),
		figure{"With a kubeconfig alone", kubeconfig, "health-ms", milliseconds}.plain(),
		figure{"How much faster than asking each process by hand", kubeconfig, "x-faster", ratio}.atLeast(4),
		figure{"And than that with the further checks", kubeconfig, "x-faster-than-all", ratio}.atLeast(4),
		figure{"A member that drops all packets", member, "kubeconfig-worst-ms", milliseconds}.atMost(5000),
		figure{"The same, with certificates", member, "certificates-worst-ms", milliseconds}.atMost(5000),
		figure{"A host that drops all packets", host, "kubeconfig-worst-ms", milliseconds}.atMost(5000),
		figure{"The same, over SSH", host, "inventory-worst-ms", milliseconds}.atMost(5000),
		figure{"With 5,000 more Nodes and 20,000 more Pods", large, "x-small", ratio}.atMost(1.2),
		figure{"API requests without them", large, "small-requests", count}.plain(),
		figure{"API requests with them", large, "large-requests", count}.plain(),
		figure{"`-A` over 200 Clusters, against ten runs over 20", "HealthFleet", "x-linear", ratio}.atMost(1),
		figure{"Its memory", "HealthFleet", "peak-MB", megabytes}.atMost(200),
		figure{"`--help`, against `kubectl version --client`", "Health/help", "x-kubectl-version", ratio}.atMost(1),
	}
}

func distance() []row {
	return []row{
		figure{"`cp-health --ssh`, near", "Distance", "near-health-ms", milliseconds}.plain(),
		figure{"`cp-health --ssh`, far", "Distance", "far-health-ms", milliseconds}.plain(),
		figure{"`cp-health` with a kubeconfig alone, far", "Distance", "far-kubeconfig-ms", milliseconds}.plain(),
		figure{"A swap, near", "Distance", "near-swap-s", seconds}.plain(),
		figure{"A swap, far", "Distance", "far-swap-s", seconds}.plain(),
		figure{"A swap of a host that is off, near", "Distance", "off-swap-s", seconds}.plain(),
		figure{"Its median step", "Distance", "off-step-ms", milliseconds}.atMost(3000),
		figure{"Its slowest step", "Distance", "off-slowest-step-ms", milliseconds}.atMost(3000),
	}
}

func rollout() []row {
	return []row{
		figure{"The report on 1,000 Machines in 50 Clusters", "Planning", "1000-machines-ms", milliseconds}.plain(),
		figure{"On 10,000 in 500, against ten times that", "Planning", "x-linear", ratio}.atMost(1),
		figure{"API requests for 1,000", "Planning", "1000-machines-requests", count}.plain(),
		figure{"API requests for 10,000", "Planning", "10000-machines-requests", count}.plain(),
		figure{"Its memory", "Planning", "peak-MB", megabytes}.plain(),
		figure{"What the guard adds to an eviction, 99th percentile", "Guard", "added-p99-ms", "%.1f ms"}.atMost(10),
	}
}
