# Three web guests behind one name. In `poollet demo`, the image "tiny" is there.
# Change the page and apply this again, and they are replaced one by one.
apiVersion: compute.ironcore.dev/v1alpha1
kind: MachineClass
metadata:
  name: example
capabilities:
  cpu: 1
  memory: 192Mi
---
apiVersion: networking.ironcore.dev/v1alpha1
kind: Network
metadata:
  name: fleet
---
apiVersion: ipam.ironcore.dev/v1alpha1
kind: Prefix
metadata:
  name: fleet
spec:
  prefix: 10.79.0.0/24
---
apiVersion: poollet.dev/v1alpha1
kind: MachineDeployment
metadata:
  name: web
  annotations:
    poollet.dev/dns-name: web.example.test # needs the zone of dns-zone.yaml
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  bootstrap:
    # The tiny guest serves its first-boot data on port 80.
    document: |
      {"ignition": {"version": "3.4.0"}, "page": "version 1, from $(HOST)"}
    values:
      - name: HOST
        valueFrom: {fieldRef: {fieldPath: metadata.name}}
  template:
    metadata:
      labels: {app: web}
    spec:
      machineClassRef: {name: example}
      volumes:
        - name: root
          localDisk: {image: tiny}
      networkInterfaces:
        - name: eth0
          ephemeral:
            networkInterfaceTemplate:
              spec:
                networkRef: {name: fleet}
                ipFamilies: [IPv4]
                ips:
                  - ephemeral:
                      prefixTemplate:
                        spec: {prefixLength: 32, parentRef: {name: fleet}}
