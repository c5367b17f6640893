# /etc/poollet/config.yaml. Keys are the flags of `poollet run`: see docs/reference/options.md.
# `poollet init` and `poollet join` need none of them.
# pool-name: host-1

# One of these two, or neither after `poollet join`.
# kubeconfig: /etc/poollet/kubeconfig
# standalone: true

# reserved-memory: 4Gi
# cpu-overcommit: 8
# network-interface-plugin-name: bridge
# bridge-nat: true
# open-lan: ["br0:default"]
# metrics-bind-address: ":8443"
