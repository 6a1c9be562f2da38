package plan

// Action is what a step does. The values are stored in records and printed as JSON, so they cannot change, and some
// differ from the names of their constants.
type Action string

// Wait changes nothing. The step lasts until the plan no longer holds it.
const Wait Action = "wait"

// The actions on Cluster API objects.
const (
	MarkForDeletion        Action = "mark"
	UnmarkForDeletion      Action = "unmark"
	AddPreDrainHook        Action = "hold"
	RemovePreDrainHook     Action = "release"
	AddPreTerminateHook    Action = "hook"
	RemovePreTerminateHook Action = "unhook"
	SetReplicas            Action = "set-count"
	SetRolloutAfter        Action = "set-rollout"
	// StartSurge raises a group's replicas. FinishSurge lowers them again with the old Machines marked
	// for deletion, and CancelSurge with the new ones marked.
	StartSurge        Action = "raise-count"
	FinishSurge       Action = "lower-count"
	CancelSurge       Action = "retract-count"
	DeleteMachine     Action = "delete-machine"
	Remediate         Action = "remediate"
	CancelRemediation Action = "reprieve"
	SkipDrain         Action = "skip-drain"
	RestoreDrain      Action = "keep-drain"
)

// The actions on the load balancer.
const (
	// AddDisabled adds a backend, or keeps it, with no traffic.
	AddDisabled Action = "lb-admit"
	// PromoteBackend enables a ready node's backend, and clears the node's drained annotation.
	PromoteBackend Action = "lb-promote"
	// EnableBackend leaves it to the load balancer's monitor whether the backend gets traffic.
	EnableBackend Action = "lb-enable"
	// DrainBackend sets the node's drained annotation, and gives its backend no new connections.
	DrainBackend Action = "lb-withdraw"
	// CloseConnections ends the connections that a disabled backend still has.
	CloseConnections Action = "lb-disconnect"
	// ClearDrained clears the node's drained annotation, and leaves its backend as it is.
	ClearDrained  Action = "lb-forget"
	RemoveBackend Action = "lb-drop"
	SetMonitor    Action = "lb-monitor"
)

// The actions on a virtual IP.
const (
	// MoveVIP stops the manager on the holder, and StopStandby that on another host. ResumeVIP undoes either.
	MoveVIP     Action = "vip-move"
	StopStandby Action = "vip-stop-standby"
	ResumeVIP   Action = "vip-resume"
	// InstallVIP gives a new node keepalived, and the proxy behind it. RemoveVIP disables them on one that has left.
	InstallVIP    Action = "vip-install"
	RemoveVIP     Action = "vip-remove"
	RemoveVIPPeer Action = "vip-remove-peer"
)

// The actions on etcd.
const (
	SaveSnapshot   Action = "snapshot"
	SaveBackup     Action = "backup"
	AddLearner     Action = "add-learner"
	PromoteLearner Action = "promote-member"
	MoveLeaderFrom Action = "move-leader"
	MoveLeaderTo   Action = "take-lead"
	RemoveMember   Action = "remove-member"
	Compact        Action = "compact"
	Defragment     Action = "defragment"
	Disarm         Action = "disarm"
)

// The actions on Nodes and their pods.
const (
	Cordon     Action = "cordon"
	Uncordon   Action = "uncordon"
	HandOver   Action = "hand-over"
	DrainNode  Action = "drain"
	DeleteNode Action = "delete-node"
	// RemoveRole takes the control plane's label and taint off a Node that stays as a worker.
	RemoveRole Action = "remove-role"
	// VerifyKubelets waits until every other node has renewed its Lease while the target's apiserver is stopped.
	VerifyKubelets Action = "verify-kubelets"
)

// The actions on the clients that name apiservers one by one, such as the workers' proxies.
const (
	UpdateClients  Action = "update-clients"
	RestoreClients Action = "restore-clients"
)

// The actions on hosts.
const (
	PullImages          Action = "pull-images"
	MoveStaleFiles      Action = "set-aside"
	Join                Action = "join"
	Reset               Action = "reset"
	StopAPIServer       Action = "stop-apiserver"
	StartAPIServer      Action = "start-apiserver"
	SetEtcdServers      Action = "repoint"
	SetKubeadmEndpoints Action = "repoint-kubeadm"
	RenewCertificates   Action = "renew"
	RestartControlPlane Action = "restart"
	EndRenewal          Action = "end-renewal"
	InstallEtcd         Action = "install-etcd"
	StartEtcd           Action = "start-etcd"
	UninstallEtcd       Action = "retire-etcd"
)

// The actions of a [Turn].
const (
	// DivertClients takes a node out of the other nodes' own lists of apiservers, until ReturnClients.
	DivertClients Action = "divert-clients"
	ReturnClients Action = "return-clients"
	VerifyNode    Action = "verify-node"
	// EndTurn changes only the record, which then keeps no other step of the turn.
	EndTurn Action = "end-turn"
)

// The actions that restart, reboot and reconfigure.
const (
	RestartEtcd        Action = "restart-etcd"
	RestartAPIServer   Action = "restart-apiserver"
	RestartControllers Action = "restart-controllers"
	// BeginCommand and BeginReboot only start what RunCommand and RebootHost would, so that hosts work side by side.
	BeginCommand Action = "begin-command"
	RunCommand   Action = "run-command"
	BeginReboot  Action = "begin-reboot"
	RebootHost   Action = "reboot"
	// These three, and RevertFlags, have the subject COMPONENT/HOST.
	ReconfigureEtcd       Action = "reconfigure-etcd"
	ReconfigureAPIServer  Action = "reconfigure-apiserver"
	ReconfigureController Action = "reconfigure-controller"
	RevertFlags           Action = "revert-flags"
	// KeepFlags deletes the copies from which RevertFlags works.
	KeepFlags Action = "keep-flags"
	// RecordFlags writes kubeadm-config.
	RecordFlags Action = "record-flags"
)

// The actions of a restore or a recovery.
const (
	PauseCluster      Action = "pause-cluster"
	ResumeCluster     Action = "resume-cluster"
	DeleteLostMachine Action = "delete-lost-machine"
	RebuildNode       Action = "rebuild-node"
	RebuildMember     Action = "rebuild-member"
	// StageData puts new data beside a member's own. SwapData makes it the member's, and PutDataBack undoes both.
	StageData   Action = "stage-data"
	SwapData    Action = "swap-data"
	PutDataBack Action = "put-data-back"
	// StopAll stops every apiserver and member. StartAll starts them on the new data, and StartAgain on the old.
	StopAll         Action = "stop-all"
	StartAll        Action = "start-all"
	StartAgain      Action = "start-again"
	RetireHost      Action = "retire-host"
	ReplaceBackends Action = "lb-replace"
	ReconcileNodes  Action = "reconcile-nodes"
	RestartKubelets Action = "restart-kubelets"
	VerifyRestore   Action = "verify-restore"
)

// These are never steps. An action marks one as done to record a failure that the cluster does not show.
const (
	// JoinFailed has a join rolled back, however healthy the node looks.
	JoinFailed Action = "join-failed"
	// RestartFailed keeps a rollback from waiting for an apiserver that cannot start.
	RestartFailed Action = "restart-failed"
)

// undoes returns the actions whose effect on the same subject this one takes back.
func (a Action) undoes() []Action {
	switch a {
	case StartSurge:
		return []Action{FinishSurge, CancelSurge}
	case CancelSurge:
		return []Action{StartSurge, FinishSurge}
	case DrainNode, Cordon:
		return []Action{Uncordon}
	case Uncordon:
		return []Action{DrainNode, Cordon}
	case StopAPIServer:
		return []Action{StartAPIServer, VerifyKubelets}
	case StartAPIServer:
		return []Action{StopAPIServer, VerifyKubelets}
	case RestartControlPlane:
		return []Action{RestartFailed}
	case ResumeVIP:
		return []Action{MoveVIP, StopStandby}
	case Reset:
		return []Action{JoinFailed}
	case DrainBackend:
		return []Action{PromoteBackend, EnableBackend, CloseConnections}
	case AddDisabled:
		return []Action{RemoveBackend, EnableBackend}
	case Join:
		return []Action{StopAPIServer, RemoveMember, Reset, DeleteNode, RemoveRole}
	case RestartAPIServer:
		return []Action{RestartFailed}
	case ReconfigureEtcd, ReconfigureAPIServer, ReconfigureController:
		return []Action{RevertFlags}
	case RevertFlags:
		return []Action{ReconfigureEtcd, ReconfigureAPIServer, ReconfigureController}
	case DivertClients:
		return []Action{ReturnClients}
	case ReturnClients:
		return []Action{DivertClients}
	case EndTurn:
		return []Action{
			DrainNode, Cordon, Uncordon, VerifyNode, RunKubeadm, UpgradeKubelet,
			BeginCommand, RunCommand, BeginReboot, RebootHost,
		}
	case UpdateClients:
		return []Action{RestoreClients}
	case RestoreClients:
		return []Action{UpdateClients}
	case StopAll:
		return []Action{StartAgain}
	case PauseCluster:
		return []Action{ResumeCluster}
	case ResumeCluster:
		return []Action{PauseCluster}
	case InstallEtcd:
		return []Action{StartEtcd, UninstallEtcd}
	case UninstallEtcd:
		return []Action{InstallEtcd, StartEtcd}
	}
	return a.upgradeUndoes()
}
