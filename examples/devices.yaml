# web-1 of machine.yaml again, with a NIC and a data disk. The running guest gets both.
apiVersion: networking.ironcore.dev/v1alpha1
kind: Network
metadata:
  name: web
  annotations:
    poollet.dev/subnets: 10.78.0.0/24
---
apiVersion: networking.ironcore.dev/v1alpha1
kind: NetworkInterface
metadata:
  name: web-1
spec:
  networkRef: {name: web}
  ipFamilies: [IPv4]
  ips:
    - value: 10.78.0.11
---
apiVersion: compute.ironcore.dev/v1alpha1
kind: Machine
metadata:
  name: web-1
spec:
  machineClassRef: {name: example}
  machinePoolRef: {name: demo}
  power: "On"
  ignitionRef: {name: web-1}
  volumes:
    - name: root
      localDisk: {image: tiny}
    - name: data
      emptyDisk: {sizeLimit: 1Gi}
  networkInterfaces:
    - name: eth0
      networkInterfaceRef: {name: web-1}
