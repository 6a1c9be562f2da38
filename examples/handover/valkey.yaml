# Moves a Valkey Cluster primary's slots to its replacement. For Redis, write redis-cli.
# It needs sh and flock in the image, and takes a password from the container's REDISCLI_AUTH.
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
      # Each run moves a share and says what is left. A run can outlive the guard that began it, hence the lock.
      command:
        - flock
        - -n
        - /etc/hosts
        - sh
        - -c
        - |
          set -f
          own() { valkey-cli -h "$1" cluster nodes | while read -r _ _ flags _ _ _ _ _ slots; do
            case $flags in *myself*) echo "$flags $slots" ;; esac
          done; }
          count() { n=0; for range in $(own "$1"); do
            case $range in [0-9]*) n=$((n + ${range#*-} - ${range%-*} + 1)) ;; esac
          done; echo "$n"; }

          # A primary that has given its last slot away becomes a replica, and cannot take any back.
          case $(own {{to.ip}}) in *slave*) valkey-cli cluster reset soft >/dev/null ;; esac
          for ip in {{from.ip}} {{to.ip}}; do
            case $(valkey-cli -h "$ip" cluster nodes) in *{{from.id}}*{{to.id}}* | *{{to.id}}*{{from.id}}*) ;; *)
              valkey-cli cluster meet {{from.ip}} 6379 >/dev/null
              echo "it is joining the cluster"; exit 1 ;;
            esac
          done
          case "$(own {{from.ip}}) $(own {{to.ip}})" in *\[*)
            valkey-cli --cluster fix {{from.ip}}:6379 --cluster-yes >/dev/null 2>&1
            echo "a slot was half moved, and is being closed"; exit 1 ;;
          esac
          left=$(count {{from.ip}})
          if [ "$left" = 0 ]; then exit 0; fi
          case $(valkey-cli cluster info) in *cluster_state:ok*) ;; *) echo "it has yet to see every slot"; exit 1 ;; esac
          said=$(valkey-cli --cluster reshard {{from.ip}}:6379 --cluster-from {{from.id}} --cluster-to {{to.id}} \
            --cluster-slots $((left < 1024 ? left : 1024)) --cluster-yes 2>&1) || { echo "$said"; exit 1; }
          left=$(count {{from.ip}})
          echo "$left slots are left"
          [ "$left" = 0 ]
    transferred:
      in: to
      # Every node agrees on the slots, none is half moved, and the old pod has none.
      command:
        - sh
        - -c
        - |
          valkey-cli --cluster check {{to.ip}}:6379 || exit 1
          valkey-cli cluster nodes | while read -r id _ _ _ _ _ _ _ slots; do
            if [ "$id" = {{from.id}} ] && [ -n "$slots" ]; then echo "the old pod still has slots"; exit 1; fi
          done
    unregister:
      in: peers
      command: [valkey-cli, cluster, forget, "{{from.id}}"]
      expect: "OK|Unknown node"
