kube_cert_dir: "{{ kube_config_dir }}/ssl"
ip6:
