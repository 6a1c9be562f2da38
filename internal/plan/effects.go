package plan

// Effects is a set of the things that an action does to the availability of a cluster. Gates judge these,
// so a new action is gated as soon as it declares them.
type Effects uint

// The effects. Each is on the step's target, unless its comment says otherwise.
const (
	// StopsAPIServer lasts until a later step starts it again, or for good.
	StopsAPIServer Effects = 1 << iota
	// RestartsAPIServer lasts until the kubelet has started it again.
	RestartsAPIServer
	// AddsMember changes etcd's membership by adding a learner or a voter.
	AddsMember
	// PromotesLearner gives a vote to a member that exists.
	PromotesLearner
	// RemovesMember takes a member, and its vote if it has one, out of etcd's membership.
	RemovesMember
	// StopsMember ends a member's process. If the member is still listed, its vote is missing from then on.
	StopsMember
	// PausesMember keeps a member from responding until the step ends.
	PausesMember
	// MovesLeader makes etcd drop the writes that are being forwarded to the leader.
	MovesLeader
	// DisablesBackend takes traffic away from a backend.
	DisablesBackend
	// EnablesBackend lets a backend have traffic as far as the load balancer's monitor agrees.
	EnablesBackend
	// DeclaresReady tells the load balancer, and other commands, that an apiserver is fit for traffic.
	DeclaresReady
	// MovesVIP takes the virtual IP away, and with it every connection to that address.
	MovesVIP
	// MovesPods keeps pods off a Node, or moves them away.
	MovesPods
	// DeletesMachines tells a Cluster API controller that it may delete Machines, the target's or others.
	DeletesMachines
	// ReleasesMachine lets a controller go on with a deletion that one of our hooks has held up.
	ReleasesMachine
	// RedirectsClients has the clients that list apiservers use those in the step's [ClientsParams].
	RedirectsClients
	// RestartsMember takes the vote of the target's member, if it has one, away until it has caught up again.
	RestartsMember
	// RestartsHost ends everything on a host, which then does not even refuse connections for a while.
	RestartsHost
	// ReplacesCluster belongs to the steps between an old etcd cluster and a new one, when no quorum is left to keep.
	ReplacesCluster

	// ChangesBackend is either of the effects on a backend.
	ChangesBackend = DisablesBackend | EnablesBackend
)

// Effects is the table of what each action does. An action that is missing from it is never taken.
func (a Action) Effects() (effects Effects, known bool) {
	switch a {
	case StopAPIServer:
		return StopsAPIServer, true
	case SetEtcdServers, RestartControlPlane:
		return RestartsAPIServer, true
	case RestartAPIServer, ReconfigureAPIServer:
		return RestartsAPIServer, true
	case RestartEtcd, ReconfigureEtcd:
		return RestartsMember, true
	case BeginReboot, RebootHost:
		return RestartsHost | RestartsMember | RestartsAPIServer, true
	case Join, AddLearner:
		return AddsMember, true
	case PromoteLearner:
		return AddsMember | PromotesLearner, true
	case RemoveMember:
		return RemovesMember, true
	case Reset, UninstallEtcd:
		return StopsMember, true
	case Defragment:
		return PausesMember, true
	case MoveLeaderFrom, MoveLeaderTo:
		return MovesLeader, true
	case AddDisabled, DrainBackend, CloseConnections, RemoveBackend:
		return DisablesBackend, true
	case EnableBackend:
		return EnablesBackend, true
	case PromoteBackend:
		return EnablesBackend | DeclaresReady, true
	case MoveVIP:
		return MovesVIP, true
	case InstallVIP:
		return DeclaresReady, true
	case Cordon, HandOver, DrainNode:
		return MovesPods, true
	case SetReplicas, SetRolloutAfter, FinishSurge, CancelSurge, DeleteMachine, Remediate:
		return DeletesMachines, true
	case RemovePreDrainHook, RemovePreTerminateHook:
		return ReleasesMachine, true
	case UpdateClients, RestoreClients:
		return RedirectsClients, true
	case StopAll, SwapData, PutDataBack, StartAll, StartAgain, RetireHost, ReplaceBackends, ReconcileNodes,
		DeleteLostMachine:
		return ReplacesCluster, true
	case Wait,
		PauseCluster, ResumeCluster, RebuildNode, RebuildMember, StageData, RestartKubelets, VerifyRestore,
		MarkForDeletion, UnmarkForDeletion, AddPreDrainHook, AddPreTerminateHook,
		StartSurge, CancelRemediation, SkipDrain, RestoreDrain,
		ClearDrained, SetMonitor,
		RestartControllers, BeginCommand, RunCommand, ReconfigureController, RevertFlags, KeepFlags, RecordFlags,
		DivertClients, ReturnClients, VerifyNode, EndTurn,
		StopStandby, ResumeVIP, RemoveVIP, RemoveVIPPeer,
		SaveSnapshot, SaveBackup, Compact, Disarm,
		Uncordon, DeleteNode, RemoveRole, VerifyKubelets,
		PullImages, MoveStaleFiles, StartAPIServer, SetKubeadmEndpoints, RenewCertificates, EndRenewal,
		InstallEtcd, StartEtcd:
		return 0, true
	}
	return a.upgradeEffects()
}

// Has reports whether the step has any of the effects.
func (s Step) Has(wanted Effects) bool {
	effects, _ := s.Action.Effects()
	return effects&wanted != 0
}
