package health

// CheckEtcdOldMember names a host that has come back with a member that the cluster has gone on without.
const CheckEtcdOldMember = "etcd.old-member"
