package capi

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Grant is a Role, and its binding to one account.
type Grant struct {
	Role    rbacv1.Role
	Binding rbacv1.RoleBinding
}

// RolloutGrants returns what an account that may read Cluster API's objects also needs to replace this Cluster's
// Machines. lease is the name of the Cluster's lock, and cloudSecret is empty unless its load balancer needs one.
func (c *Cluster) RolloutGrants(account types.NamespacedName, lease string, cloudSecret types.NamespacedName) []Grant {
	secrets := []string{c.Name + "-kubeconfig", c.Name + "-etcd", c.Name + "-apiserver-etcd-client"}
	if cloudSecret.Namespace == c.Namespace {
		secrets = append(secrets, cloudSecret.Name)
	}
	const leaseGroup = "coordination.k8s.io"
	rules := []rbacv1.PolicyRule{
		rule("", "secrets", secrets, "get"),
		rule(leaseGroup, "leases", []string{lease}, "get", "update", "delete"),
		// RBAC cannot limit a creation to a name, and the names of Machines and their groups come and go.
		rule(leaseGroup, "leases", nil, "create"),
		rule("", "events", nil, "create"),
		rule(coreGroup, "machines", nil, "patch", "delete"),
		rule(coreGroup, "machinesets", nil, "patch"),
		rule(coreGroup, "machinedeployments", nil, "patch"),
		rule(coreGroup, "clusters", []string{c.Name}, "patch"),
	}
	if c.controlPlane != "" {
		rules = append(rules, rule(controlPlaneGroup, "kubeadmcontrolplanes", []string{c.controlPlane}, "patch"))
	}
	grants := []Grant{grant(c.Namespace, account.Name+"-"+c.Name, account, rules...)}
	if cloudSecret.Name != "" && cloudSecret.Namespace != c.Namespace {
		// A namespace's name has no dot, so two Clusters never get the same Role.
		name := account.Name + "-" + c.Namespace + "." + c.Name
		grants = append(grants, grant(cloudSecret.Namespace, name, account,
			rule("", "secrets", []string{cloudSecret.Name}, "get")))
	}
	return grants
}

func rule(group, resource string, names []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		APIGroups:     []string{group},
		Resources:     []string{resource},
		ResourceNames: names,
		Verbs:         verbs,
	}
}

func grant(namespace, name string, account types.NamespacedName, rules ...rbacv1.PolicyRule) Grant {
	apiVersion := rbacv1.SchemeGroupVersion.String()
	meta := metav1.ObjectMeta{
		Namespace: namespace,
		Name:      name,
		Labels:    map[string]string{"app.kubernetes.io/name": "kubectl-cp-rollout"},
	}
	return Grant{
		Role: rbacv1.Role{
			TypeMeta:   metav1.TypeMeta{APIVersion: apiVersion, Kind: "Role"},
			ObjectMeta: meta,
			Rules:      rules,
		},
		Binding: rbacv1.RoleBinding{
			TypeMeta:   metav1.TypeMeta{APIVersion: apiVersion, Kind: "RoleBinding"},
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
			Subjects: []rbacv1.Subject{
				{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name},
			},
		},
	}
}
