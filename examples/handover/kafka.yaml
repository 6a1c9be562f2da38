# Lets one Kafka node go at a time, while every partition is in sync and the KRaft quorum can do without it.
# It has run only against stand-ins for Kafka's tools. The paths are Strimzi's. Opt every node pool in:
#   kubectl annotate kafkanodepool -l strimzi.io/cluster=CLUSTER kubectl-cp/handover=kafka
apiVersion: v1
kind: ConfigMap
metadata:
  name: kafka
data:
  policy.yaml: |
    apiVersion: kubectl-cp/v1
    kind: HandoverPolicy
    gateOnly: true
    safe:
      deadline: 30m
      command:
        - sh
        - -c
        - |
          tools=${KAFKA_HOME:-/opt/kafka}/bin
          config=${KAFKA_SERVER_CONFIG:-/tmp/strimzi.properties}
          agent=${KAFKA_AGENT_CONFIG:-/tmp/kafka-agent.properties}
          # Client settings to add, which a listener with SASL needs.
          credentials=${KAFKA_CLIENT_CONFIG:-/dev/null}

          fail() { echo "$*" >&2; exit 1; }
          setting() { sed -n "s/^$1 *= *//p" "$config" | tail -n 1; }
          # Prints what follows $2 in the item of the list $1 that begins with it.
          item() { setting "$1" | tr -d ' ' | tr , '\n' | sed -n "s|^$2||p"; }

          [ -r "$config" ] || fail "the node's configuration is not in $config"
          id=$(setting node.id)
          id=${id:-$(setting broker.id)}
          roles=$(setting process.roles)
          if [ "$roles" = controller ]; then
            listener=$(setting controller.listener.names | cut -d, -f1)
            bootstrap=--bootstrap-controller
            address=$(item controller.quorum.voters "$id@")
          else
            listener=$(setting inter.broker.listener.name)
            listener=${listener:-$(setting security.inter.broker.protocol)}
            listener=${listener:-PLAINTEXT}
            bootstrap=--bootstrap-server
            address=
          fi
          address=${address:-$(item advertised.listeners "$listener://")}
          [ -n "$address" ] || fail "$config advertises no listener $listener"

          # The tools log in as the node itself, since the client listeners may be absent or under ACLs.
          client=$(mktemp) || exit 1
          trap 'rm -f "$client"' EXIT
          protocol=$(item listener.security.protocol.map "$listener:")
          prefix=listener.name.$(echo "$listener" | tr '[:upper:]' '[:lower:]')
          {
            echo "security.protocol=${protocol:-$listener}"
            sed -n '/^ssl\./p; /^config\.providers/p' "$config"
            sed -n "s/^$prefix\.ssl\./ssl./p" "$config"
            cat "$credentials"
          } >"$client" || exit 1
          if [ -r "$agent" ]; then
            CERTS_STORE_PASSWORD=$(sed -n 's/^sslKeyStorePass=//p' "$agent")
            export CERTS_STORE_PASSWORD
          fi
          # The node's own settings would have the tools claim its ports and its heap.
          unset JMX_PORT KAFKA_OPTS KAFKA_JMX_OPTS KAFKA_HEAP_OPTS
          ask() {
            tool=$1
            shift
            answer=$("$tools/$tool" "$bootstrap" "$address" --command-config "$client" "$@" 2>&1) ||
              fail "$tool: $(echo "$answer" | grep -v '^[[:space:]]' | grep . | tail -n 1)"
          }

          if [ -n "$roles" ]; then
            ask kafka-metadata-quorum.sh describe --replication
            timeout=$(setting controller.quorum.fetch.timeout.ms)
            echo "$answer" | awk -v id="$id" -v timeout="${timeout:-2000}" '
              $1 == "NodeId" { for (i = 1; i <= NF; i++) if ($i == "LastCaughtUpTimestamp") column = i }
              column && $NF == "Leader" { leader = $column }
              column && ($NF == "Leader" || $NF == "Follower") { voters++; caughtUp[$1] = $column }
              END {
                if (leader <= 0) { print "the metadata quorum shows no leader"; exit 1 }
                for (voter in caughtUp) if (voter != id && leader - caughtUp[voter] < timeout) others++
                needed = int(voters / 2) + 1
                # One or two voters never have a majority without one of them.
                if (voters <= 2 && id in caughtUp) needed = voters - 1
                if (others < needed) {
                  print others + 0 " other controllers are caught up, and the metadata quorum needs " needed
                  exit 1
                }
              }' >&2 || exit 1
          fi
          if [ "$roles" = controller ]; then exit 0; fi

          # A broker leaves out the topics that the caller may not describe, and reports no error.
          # So the answer must hold every partition that is on the disks of this one.
          dirs=$(setting log.dirs)
          dirs=${dirs:-$(setting log.dir)}
          [ -n "$dirs" ] || fail "$config has no log.dirs"
          stored=$(IFS=,; for dir in $dirs; do ls "$dir" || exit 1; done) || fail "cannot list $dirs"
          ask kafka-topics.sh --describe
          printf '%s\n%s\n' "$stored" "$answer" | awk -F '\t' '
            /^[A-Za-z0-9._-]+-[0-9]+$/ && !/^__cluster_metadata-/ { stored[$0] }
            /\tPartition: / {
              for (i = 2; i <= NF; i++) { split($i, pair, ": "); field[pair[1]] = pair[2] }
              name = field["Topic"] "-" field["Partition"]
              described[name]
              inSync = split(field["Isr"], ids, ",")
              replicas = split(field["Replicas"], ids, ",")
              if (field["Leader"] == "none" || inSync < replicas) { behind++; example = name }
            }
            END {
              for (name in stored) if (!(name in described)) {
                print "the partition " name " is on this broker, and is not described; allow Describe on every topic"
                exit 1
              }
              if (behind) { print behind " partitions are under-replicated or offline, such as " example; exit 1 }
            }' >&2
