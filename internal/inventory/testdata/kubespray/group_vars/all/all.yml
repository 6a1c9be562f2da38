---
ansible_user: repeated
ansible_user: ops
kubectl_cp_lb_host: [lb1, lb2]
