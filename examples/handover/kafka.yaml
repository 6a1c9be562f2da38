# Lets a broker go only while no partition is under its minimum of in-sync replicas, or under-replicated.
# It has not been run against a real broker. Adjust the path and the listener, and add --command-config if that needs credentials.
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
          # The broker's own settings would have the tool claim its ports and its heap.
          unset JMX_PORT KAFKA_OPTS KAFKA_JMX_OPTS KAFKA_HEAP_OPTS
          for state in under-min-isr under-replicated; do
            found=$("${KAFKA_HOME:-/opt/kafka}/bin/kafka-topics.sh" --bootstrap-server localhost:9092 --describe --$state-partitions) || exit 1
            count=$(echo "$found" | grep -c 'Partition:')
            if [ "$count" != 0 ]; then echo "$count partitions are $state" >&2; exit 1; fi
          done
