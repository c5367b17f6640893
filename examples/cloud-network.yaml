# A private network with a way out. It needs OVN: see docs/how-to/cloud-networks.md.
apiVersion: networking.ironcore.dev/v1alpha1
kind: Network
metadata:
  name: cloud
  annotations:
    poollet.dev/plugin: ovn
---
apiVersion: ipam.ironcore.dev/v1alpha1
kind: Prefix
metadata:
  name: cloud # the Network's name, so this is its subnet
spec:
  prefix: 10.0.0.0/24
---
apiVersion: networking.ironcore.dev/v1alpha1
kind: NATGateway
metadata:
  name: cloud
spec:
  type: Public
  ipFamily: IPv4
  networkRef: {name: cloud}
---
# NICs with the label app=db take connections only from those with app=web, and only to port 5432.
apiVersion: networking.ironcore.dev/v1alpha1
kind: NetworkPolicy
metadata:
  name: db
spec:
  networkRef: {name: cloud}
  networkInterfaceSelector:
    matchLabels: {app: db}
  ingress:
    - from:
        - objectSelector:
            kind: NetworkInterface
            matchLabels: {app: web}
      ports:
        - {protocol: TCP, port: 5432}
