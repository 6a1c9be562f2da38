package plan

// Action is what a step does. The names are stored in the journal and printed as JSON.
type Action string

// Wait changes nothing. The step lasts until the plan no longer holds it.
const Wait Action = "wait"

// The actions on Cluster API objects.
const (
	Mark     Action = "mark"
	Unmark   Action = "unmark"
	Hold     Action = "hold"
	Release  Action = "release"
	Hook     Action = "hook"
	Unhook   Action = "unhook"
	SetCount Action = "set-count"
)

// The actions that replace Machines.
const (
	SetRollout Action = "set-rollout"
	RaiseCount Action = "raise-count"
	// LowerCount ends a surge with the old Machines marked, and RetractCount with the new ones.
	LowerCount    Action = "lower-count"
	RetractCount  Action = "retract-count"
	DeleteMachine Action = "delete-machine"
	Remediate     Action = "remediate"
	Reprieve      Action = "reprieve"
	SkipDrain     Action = "skip-drain"
	KeepDrain     Action = "keep-drain"
)

// The actions that renew a host's certificates.
const (
	Renew      Action = "renew"
	Restart    Action = "restart"
	EndRenewal Action = "end-renewal"
)

// The actions on the load balancer.
const (
	// Admit adds a backend, or keeps it, with no traffic.
	Admit Action = "lb-admit"
	// Promote enables a ready node's backend, and clears the record of its drain.
	Promote Action = "lb-promote"
	// Enable leaves it to the monitor whether the backend gets traffic.
	Enable Action = "lb-enable"
	// Withdraw records a drain, and gives the backend no new connections.
	Withdraw Action = "lb-withdraw"
	// Disconnect ends the connections that outlast a drain.
	Disconnect Action = "lb-disconnect"
	// Forget clears the record of a drain, and nothing else.
	Forget     Action = "lb-forget"
	Drop       Action = "lb-drop"
	SetMonitor Action = "lb-monitor"
)

// The actions on etcd.
const (
	Save          Action = "snapshot"
	AddLearner    Action = "add-learner"
	PromoteMember Action = "promote-member"
	MoveLeader    Action = "move-leader"
	TakeLead      Action = "take-lead"
	RemoveMember  Action = "remove-member"
	Compact       Action = "compact"
	Defragment    Action = "defragment"
	Disarm        Action = "disarm"
)

// The actions on kubeadm hosts and their Nodes.
const (
	Pull     Action = "pull-images"
	SetAside Action = "set-aside"
	Join     Action = "join"
	// JoinFailed is no step. It records that a join is to be rolled back, however well the node looks.
	JoinFailed     Action = "join-failed"
	Cordon         Action = "cordon"
	HandOver       Action = "hand-over"
	Drain          Action = "drain"
	Uncordon       Action = "uncordon"
	StopAPIServer  Action = "stop-apiserver"
	StartAPIServer Action = "start-apiserver"
	Reset          Action = "reset"
	DeleteNode     Action = "delete-node"
	Repoint        Action = "repoint"
	RepointKubeadm Action = "repoint-kubeadm"
)

// The actions on the hosts of an external etcd.
const (
	InstallEtcd Action = "install-etcd"
	StartEtcd   Action = "start-etcd"
	RetireEtcd  Action = "retire-etcd"
)

func (a Action) undoes() []Action {
	return map[Action][]Action{
		RaiseCount:     {LowerCount, RetractCount},
		RetractCount:   {RaiseCount, LowerCount},
		Drain:          {Uncordon},
		Cordon:         {Uncordon},
		Uncordon:       {Drain, Cordon},
		StopAPIServer:  {StartAPIServer, VerifyKubelets},
		StartAPIServer: {StopAPIServer, VerifyKubelets},
		Reset:          {JoinFailed},
		Withdraw:       {Promote, Enable, Disconnect},
		Admit:          {Drop, Enable},
		Join:           {StopAPIServer, RemoveMember, Reset, DeleteNode},
		InstallEtcd:    {StartEtcd, RetireEtcd},
		RetireEtcd:     {InstallEtcd, StartEtcd},
	}[a]
}

func (a Action) onPool() bool {
	return a == Admit || a == Promote || a == Enable || a == Withdraw || a == Disconnect || a == Drop
}
