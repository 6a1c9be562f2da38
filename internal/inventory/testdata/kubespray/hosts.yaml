all:
  vars:
    ansible_user: overridden
    ansible_port: 2222
    ansible_become_password: "a # b"
  hosts:
    cp1: {ansible_host: 192.0.2.1, ip: 198.51.100.1}
    cp2:
      ansible_host: 192.0.2.2
      ansible_user: admin
    bastion: {ansible_host: 192.0.2.250, ansible_user: gate}
  children:
    etcd:
      children:
        kube_control_plane:
    k8s_cluster:
      vars: {ansible_ssh_private_key_file: ~/.ssh/cluster}
      children:
        kube_control_plane:
          hosts:
            cp[1:3]:
        kube_node:
          vars: {ansible_ssh_private_key_file: ~/.ssh/workers}
          hosts:
            w[08:10:2]-[a:b]:2200:
