package lab

import "encoding/json"

const hostPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// object is a JSON object.
type object = map[string]any

// writeBundle describes the host to runc. A host cannot change the machine:
// /proc/sys and /sys are read-only, it can open no block device, and it lacks
// the capabilities to load modules, set the clock, raise limits or reboot.
func (h *Host) writeBundle() error {
	capabilities := []string{
		"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID",
		"CAP_SETUID", "CAP_SETPCAP", "CAP_NET_BIND_SERVICE", "CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_IPC_LOCK",
		"CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SYS_ADMIN", "CAP_SYS_NICE", "CAP_MKNOD", "CAP_AUDIT_WRITE",
		"CAP_SETFCAP",
	}
	mount := func(at, kind string, options ...string) object {
		return object{"destination": at, "type": kind, "source": kind, "options": options}
	}
	bind := func(at, from string) object {
		return object{"destination": at, "type": "bind", "source": from, "options": []string{"rbind"}}
	}
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2",
		"hostname":   h.Name,
		"root":       object{"path": "rootfs"},
		"process": object{
			"args":         []string{"/bin/sh", "-ec", giveBootID, "/usr/local/bin/host-init"},
			"cwd":          "/",
			"user":         object{"uid": 0, "gid": 0},
			"env":          []string{"container=lab", hostPath},
			"capabilities": object{"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
		},
		"mounts": []object{
			mount("/proc", "proc"),
			mount("/dev", "tmpfs", "mode=755"),
			mount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666", "mode=0620"),
			mount("/dev/shm", "tmpfs"),
			mount("/run", "tmpfs", "mode=755"),
			mount("/sys", "sysfs", "ro"),
			mount("/sys/fs/cgroup", "cgroup", "rw"),
			// Pods' overlays cannot be stacked on the host's own.
			bind("/var/lib/containerd", h.path("containerd")),
			bind("/var/lib/kubelet", h.path("kubelet")),
		},
		"linux": object{
			// A relative path keeps the host under the caller's cgroup and its limits.
			"cgroupsPath":   h.namespace(),
			"readonlyPaths": []string{"/proc/sys", "/proc/sysrq-trigger"},
			"resources": object{"devices": []object{
				{"allow": false, "access": "rwm"},
				{"allow": true, "type": "c", "access": "m"},
				{"allow": true, "type": "b", "access": "m"},
			}},
			"namespaces": []object{
				{"type": "pid"},
				{"type": "mount"},
				{"type": "uts"},
				{"type": "ipc"},
				{"type": "cgroup"},
				{"type": "network", "path": namespacePath(h.namespace())},
			},
		},
	})
	if err != nil {
		return err
	}
	return writeFile(h.path("config.json"), config, 0o644)
}
