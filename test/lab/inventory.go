package lab

import (
	"slices"

	"sigs.k8s.io/yaml"
)

// Inventory returns the path of an inventory with the profile's hosts in their groups, spare ones included.
// It is Ansible's in the KubesprayCluster profile, and otherwise KubeKey's. CAPI and Keepalived have none.
func (l *Lab) Inventory() string {
	if l.Profile() == KubesprayCluster {
		return l.path("kubespray", "inventory.ini")
	}
	return l.path("inventory.yaml")
}

// WriteInventory writes a KubeKey v4 Inventory that describes every host and has the given groups.
func (l *Lab) WriteInventory(path string, controlPlane, workers, etcd []string) error {
	for _, name := range slices.Concat(controlPlane, workers, etcd) {
		if err := l.Host(name).requireExists(); err != nil {
			return err
		}
	}
	hosts := object{}
	for _, h := range l.Hosts() {
		hosts[h.Name] = object{
			"connector":     object{"type": "ssh", "host": h.Address, "user": "root", "private_key": l.SSHKey()},
			"internal_ipv4": h.Address,
		}
	}
	group := func(names []string) object { return object{"hosts": append([]string{}, names...)} }
	data, err := yaml.Marshal(object{
		"apiVersion": "kubekey.kubesphere.io/v1",
		"kind":       "Inventory",
		"metadata":   object{"name": "default"},
		"spec": object{
			"hosts": hosts,
			"groups": object{
				"k8s_cluster":        object{"groups": []string{"kube_control_plane", "kube_worker"}},
				"kube_control_plane": group(controlPlane),
				"kube_worker":        group(workers),
				"etcd":               group(etcd),
			},
		},
	})
	if err != nil {
		return err
	}
	return writeFile(path, data, 0o600)
}
