package handover

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// The stand-ins print what Kafka's TopicCommand and MetadataQuorumCommand do. Each answers only on the listener that
// Strimzi gives the node, and only to the node's own certificate.
const kafkaTool = `#!/bin/sh
cd "$KAFKA_HOME" || exit 1
if [ "$1 $2" != "$(cat listener)" ] || [ "$3" != --command-config ] || [ -n "$KAFKA_OPTS" ]; then
  echo "org.apache.kafka.common.errors.TimeoutException: Timed out waiting for a node assignment." >&2
  printf '\tat org.apache.kafka.tools.TopicCommand.main(TopicCommand.java:82)\n' >&2
  exit 1
fi
for line in security.protocol=SSL ssl.keystore.location=/tmp/kafka/cluster.keystore.p12 config.providers=strimzienv; do
  grep -qxF "$line" "$4" || { echo "SSL handshake failed" >&2; exit 1; }
done
[ "$CERTS_STORE_PASSWORD" = sesame ] || { echo "keystore password was incorrect" >&2; exit 1; }
shift 4
case "${0##*/} $*" in
"kafka-topics.sh --describe") cat topics ;;
"kafka-metadata-quorum.sh describe --replication") cat quorum ;;
*) exit 2 ;;
esac
`

// kafkaNode is node 1 of a Strimzi cluster.
type kafkaNode struct {
	roles, listener string
	// stored are the dirs in its log directory.
	stored         []string
	topics, quorum string
}

func partition(topic string, number int, leader, replicas, inSync string) string {
	return fmt.Sprintf("\tTopic: %s\tPartition: %d\tLeader: %s\tReplicas: %s\tIsr: %s\tElr: \tLastKnownElr: \n",
		topic, number, leader, replicas, inSync)
}

// quorum lists the voters from 0 on by how many milliseconds each is behind, or -1 for one that was never seen.
func quorum(behind ...int) string {
	const now = 1_900_000_000_000
	const row = "%-6v\t%-22v\t%-12v\t%-3v\t%-18v\t%-21v\t%-8v\t\n"
	text := fmt.Sprintf(row,
		"NodeId", "DirectoryId", "LogEndOffset", "Lag", "LastFetchTimestamp", "LastCaughtUpTimestamp", "Status")
	for id, lag := range behind {
		status, caughtUp := "Follower", now-int64(lag)
		if id == 0 {
			status = "Leader"
		}
		if lag < 0 {
			caughtUp = -1
		}
		text += fmt.Sprintf(row, id, "AAAAAAAAAAAAAAAAAAAAAA", 900, 0, caughtUp, caughtUp, status)
	}
	return text + fmt.Sprintf(row, 9, "pKFhDpYtS9mJc0dGx3Qz1w", 900, 0, int64(now), int64(now), "Observer")
}

func (n *kafkaNode) config(home string) string {
	lines := []string{
		"node.id=1",
		"process.roles=" + n.roles,
		"log.dirs=" + home + "/data-0," + home + "/data-1",
		"controller.listener.names=CONTROLPLANE-9090",
		"controller.quorum.voters=0@k-0.k.svc:9090,1@k-1.k.svc:9090,11@k-11.k.svc:9090",
		"listener.security.protocol.map=CONTROLPLANE-9090:SSL,REPLICATION-9091:SSL,PLAIN-9092:PLAINTEXT",
		"config.providers=strimzienv",
	}
	listener := "controlplane-9090"
	if n.roles != "controller" {
		listener = "replication-9091"
		lines = append(lines,
			"inter.broker.listener.name=REPLICATION-9091",
			"advertised.listeners=REPLICATION-9091://k-1.k.svc:9091,PLAIN-9092://k-1.k.svc:9092")
	}
	return strings.Join(append(lines,
		"listener.name."+listener+".ssl.keystore.location=/tmp/kafka/cluster.keystore.p12",
		"listener.name."+listener+".ssl.keystore.password=${strimzienv:CERTS_STORE_PASSWORD}\n"), "\n")
}

// gate runs the example's own command, and returns the line that a handover would show, or "" if it passes.
func (n *kafkaNode) gate(t *testing.T) string {
	policy, err := ParsePolicy(examples(t)["kafka"])
	if err != nil {
		t.Fatal(err)
	}
	home, scratch := t.TempDir(), t.TempDir()
	files := map[string]string{
		"bin/kafka-topics.sh":          kafkaTool,
		"bin/kafka-metadata-quorum.sh": kafkaTool,
		"server.properties":            n.config(home),
		"agent.properties":             "sslKeyStorePass=sesame\n",
		"listener":                     n.listener,
		"topics":                       n.topics,
		"quorum":                       n.quorum,
		"data-0/meta.properties":       "",
		"data-1/meta.properties":       "",
	}
	for _, dir := range n.stored {
		files["data-1/"+dir+"/partition.metadata"] = ""
	}
	for name, text := range files {
		path := filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	command := exec.CommandContext(t.Context(), policy.Safe.Command[0], policy.Safe.Command[1:]...)
	command.Env = append(os.Environ(), "KAFKA_HOME="+home, "TMPDIR="+scratch, "KAFKA_OPTS=-javaagent:exporter.jar",
		"KAFKA_SERVER_CONFIG="+home+"/server.properties", "KAFKA_AGENT_CONFIG="+home+"/agent.properties")
	output, err := command.CombinedOutput()
	left, _ := os.ReadDir(scratch)
	if len(left) > 0 || strings.Contains(string(output), "sesame") {
		t.Errorf("credentials are left in %v, or shown in %q", left, output)
	}
	if err == nil {
		return ""
	}
	return lastLine(err.Error() + "\n" + string(output))
}

func TestKafkasGate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the script needs a POSIX shell")
	}
	const heading = "Topic: orders\tTopicId: x\tPartitionCount: 1\tReplicationFactor: 3\tConfigs: \n"
	offsets := partition("__consumer_offsets", 0, "1", "0,1,2", "0,1,2")
	orders := func(leader, inSync string) func(*kafkaNode) {
		return func(n *kafkaNode) { n.topics = offsets + heading + partition("orders", 0, leader, "0,1,2", inSync) }
	}
	controller := func(behind ...int) func(*kafkaNode) {
		return func(n *kafkaNode) {
			*n = kafkaNode{roles: "controller", listener: "--bootstrap-controller k-1.k.svc:9090"}
			n.quorum = quorum(behind...)
		}
	}
	for name, test := range map[string]struct {
		change func(*kafkaNode)
		want   string
	}{
		"all is in sync":      {func(*kafkaNode) {}, ""},
		"a replica lags":      {orders("1", "0,1"), "1 partitions are under-replicated or offline, such as orders-0"},
		"no leader":           {orders("none", ""), "such as orders-0"},
		"ACLs hide all":       {func(n *kafkaNode) { n.topics = "" }, "is on this broker, and is not described"},
		"ACLs hide one topic": {func(n *kafkaNode) { n.topics = offsets }, "the partition orders-0 is on this broker"},
		"no topic yet":        {func(n *kafkaNode) { n.topics, n.stored = "", nil }, ""},
		"no answer":           {func(n *kafkaNode) { n.listener = "" }, "Timed out waiting for a node assignment"},
		"with ZooKeeper":      {func(n *kafkaNode) { n.roles, n.quorum = "", "" }, ""},

		"both roles and a lagging voter": {func(n *kafkaNode) { n.quorum = quorum(0, 0, 5000) }, "1 other"},
		"an empty quorum":                {func(n *kafkaNode) { n.quorum = "" }, "shows no leader"},
		"before Kafka 3.9": {func(n *kafkaNode) {
			without := strings.NewReplacer("DirectoryId", "", "AAAAAAAAAAAAAAAAAAAAAA", "")
			n.quorum = without.Replace(quorum(0, 0, 5000))
		}, "1 other controllers are caught up"},

		"a controller":            {controller(0, 10, 400), ""},
		"another was never seen":  {controller(0, 10, -1), "the metadata quorum needs 2"},
		"it is the one that lags": {controller(0, 9000, 10), ""},
		"five, and one lags":      {controller(0, 0, 0, 0, 9000), ""},
		"five, and two lag":       {controller(0, 0, 0, 9000, 9000), "needs 3"},
		"two voters":              {controller(0, 0), ""},
	} {
		t.Run(name, func(t *testing.T) {
			node := &kafkaNode{
				roles:    "broker,controller",
				listener: "--bootstrap-server k-1.k.svc:9091",
				stored:   []string{"orders-0", "__consumer_offsets-0", "__cluster_metadata-0", "old-0.1f3c-delete"},
				quorum:   quorum(0, 10, 400),
			}
			orders("1", "2,0,1")(node)
			test.change(node)
			got := node.gate(t)
			if (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
