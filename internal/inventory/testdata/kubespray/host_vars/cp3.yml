ansible_host: cp3.example.com
ansible_port: 22
