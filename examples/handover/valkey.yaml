# Hands a Valkey Cluster node over by replication. The new pod becomes a replica in the old pod's shard, and if the old
# pod is the primary, takes its place by a manual failover, which loses no acknowledged write.
# For Redis, write redis-cli.
# It needs sh and sleep in the image, and takes a password from the container's REDISCLI_AUTH.
# A pod must become Ready before it has joined the cluster, so probe its port and not the cluster's state.
apiVersion: v1
kind: ConfigMap
metadata:
  name: valkey
data:
  policy.yaml: |
    apiVersion: kubectl-cp/v1
    kind: HandoverPolicy
    identify:
      command: [valkey-cli, cluster, myid]
      expect: "^([0-9a-f]{40})"
    safe:
      command: [valkey-cli, --cluster, check, "{{from.ip}}:6379"]
    transfer:
      in: to
      deadline: 30m
      # Each run goes on from the state that it finds, so it also serves to move the data back.
      command:
        - sh
        - -c
        - |
          set -f
          from={{from.id}} from_ip={{from.ip}} to={{to.id}} to_ip={{to.ip}}
          cli() { host=$1; shift; valkey-cli -h "$host" "$@"; }
          fail() { echo "$*"; exit 1; }
          must() { said=$(cli "$@" 2>&1); case $said in OK*) ;; *) fail "$*: $said" ;; esac; }
          await() { why=$1; shift; n=0; until "$@"; do [ $((n += 1)) -le 30 ] || fail "$why"; sleep 0.2; done; }
          # role HOST ID prints what the host takes the node for: primary, empty, its primary's ID, or nothing.
          role() { cli "$1" cluster nodes | while read -r id _ flags primary _ _ _ _ slots; do
            case $id/$flags/$slots in
              $2/*handshake*/*) ;;
              $2/*slave*/*) echo "$primary" ;;
              $2/*/) echo empty ;;
              $2/*) echo primary ;;
            esac
          done; }
          # members prints the ID and the address of each node that is up, but for the new pod.
          members() { cli "$from_ip" cluster nodes | while read -r id address flags _; do
            case $id/$flags in
              $to/* | */*fail | */*fail,* | */*noaddr* | */*handshake*) ;;
              $from/*) echo "$id/$from_ip" ;;
              *) address=${address%%@*}; echo "$id/${address%:*}" ;;
            esac
          done; }
          acquainted() { [ -n "$(role "${1#*/}" "$to")" ] && [ -n "$(role "$to_ip" "${1%/*}")" ]; }
          knows_role() { [ "$(role "$to_ip" "${1%/*}")" = "$(role "${1#*/}" "${1%/*}")" ]; }
          sees() { [ "$(role "$1" "$to")" = "$2" ]; }
          in_sync() { case $(cli "$to_ip" info replication) in *master_link_status:up*) ;; *) false ;; esac; }

          # A pod that returns with its volume is still a replica in a cluster that has forgotten it.
          old=$(role "$from_ip" "$from")
          [ -n "$old" ] || fail "the old pod does not answer"
          case $(role "$from_ip" "$to")/$(role "$to_ip" "$to") in
            /empty | /primary | /) ;;
            /*) must "$to_ip" cluster reset soft ;;
          esac
          for member in $(members); do
            acquainted "$member" || must "$to_ip" cluster meet "${member#*/}" 6379
          done
          for member in $(members); do
            await "it is joining the cluster" acquainted "$member"
            # A spare replica migrates to any primary whose replicas it does not know.
            await "it has yet to learn the role of ${member#*/}" knows_role "$member"
          done

          case $old in
            empty | "$to") exit 0 ;;
            primary) primary=$from ;;
            *) primary=$old ;;
          esac
          case $(role "$to_ip" "$to") in
            "$primary") ;;
            primary)
              [ "$old" != primary ] || fail "the new pod has slots, and the old pod has yet to follow it"
              exit 0 ;;
            *) must "$to_ip" cluster replicate "$primary" ;;
          esac
          await "it is copying the data" in_sync
          [ "$old" = primary ] || exit 0

          # Writes pause during a failover, and a primary votes only for a node that it knows as a replica.
          for member in $(members); do
            await "${member#*/} has yet to learn of the new replica" sees "${member#*/}" "$from"
          done
          must "$to_ip" cluster failover
          await "the failover has not ended" sees "$from_ip" primary
    transferred:
      in: to
      # Every node agrees on the slots, none needs the old pod, and each other replica of the shard is in sync.
      command:
        - sh
        - -c
        - |
          set -f
          from={{from.id}} from_ip={{from.ip}} to={{to.id}} to_ip={{to.ip}}
          fail() { echo "$*"; exit 1; }
          valkey-cli --cluster check "$to_ip:6379" || exit 1
          nodes=$(valkey-cli -h "$to_ip" cluster nodes)
          # shard ID prints the ID of the node's primary, or its own.
          shard() { echo "$nodes" | while read -r id _ _ primary _; do
            case $id/$primary in $1/-) echo "$id" ;; $1/*) echo "$primary" ;; esac
          done; }
          ours=$(shard "$to") theirs=$(shard "$from")
          [ -n "$ours" ] && [ -n "$theirs" ] || fail "the new pod does not list the old one"
          slots_of() { echo "$nodes" | while read -r id _ _ _ _ _ _ _ slots; do
            [ "$id" != "$1" ] || echo "$slots"
          done; }
          other_replicas() { echo "$nodes" | while read -r id _ flags primary _; do
            case $id/$flags/$primary in $from/* | */*fail/* | */*fail,*) ;; */*/$1) echo "$id" ;; esac
          done; }
          # While the shard has a spare replica, Valkey may migrate one of the two pods to another shard.
          if [ "$theirs" != "$ours" ] && [ "$theirs" != "$from" ]; then
            [ -n "$(slots_of "$ours")" ] || fail "the new pod is in no shard"
            [ "$ours" = "$to" ] || [ -n "$(other_replicas "$theirs")" ] ||
              fail "the old pod is the last replica of a shard that the new pod is not in"
          fi
          echo "$nodes" | while read -r id address flags primary _ _ _ _ slots; do
            address=${address%%@*} address=${address%:*}
            if [ "$id" = "$to" ]; then address=$to_ip; fi
            case $id/$flags/$primary/$slots in
              $from/*/*/?*) fail "the old pod still has slots" ;;
              $from/* | */*fail/* | */*fail,* | */*noaddr*) ;;
              */*/$from/*) fail "$address still replicates the old pod" ;;
              */*/$ours/*)
                case $(valkey-cli -h "$address" info replication) in
                  *master_host:$from_ip[!0-9a-f]*) fail "$address still replicates the old pod" ;;
                  *master_link_status:up*) ;;
                  *) fail "the replica $address is not in sync" ;;
                esac ;;
            esac
          done
    unregister:
      in: peers
      command: [valkey-cli, cluster, forget, "{{from.id}}"]
      expect: "OK|Unknown node"
