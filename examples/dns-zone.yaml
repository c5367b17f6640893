# A zone on your own BIND or Knot, whose key may transfer and update it:
#   kubectl create secret generic dns --from-file=tsigSecret=FILE
apiVersion: poollet.dev/v1alpha1
kind: DNSZone
metadata:
  name: example
spec:
  zone: example.test
  ownerID: my-cluster
  provider:
    rfc2136: {server: "127.0.0.1:53", keyName: poollet}
  secretRef: {namespace: default, name: dns}
  namespaces: [default]
