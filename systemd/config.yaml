# /etc/poollet/config.yaml. Keys are the flags of `poollet run`: see docs/options.md.
pool-name: host-1

# Either a cluster to join, or `standalone: true` for a control plane on this host.
kubeconfig: /etc/poollet/kubeconfig

# reserved-memory: 4Gi
# cpu-overcommit: 4
# network-interface-plugin-name: bridge
# bridge-nat: true
# metrics-bind-address: ":8443"
