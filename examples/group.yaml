# Three members that keep their names, addresses and data disks. In `poollet demo`, "tiny" is there.
# Change the page and apply this again, and they are replaced from the last to the first.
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
  name: group
---
apiVersion: ipam.ironcore.dev/v1alpha1
kind: Prefix
metadata:
  name: group
spec:
  prefix: 10.80.0.0/24
---
apiVersion: poollet.dev/v1alpha1
kind: MachineGroup
metadata:
  name: db
spec:
  replicas: 3
  spread: {over: pools}
  selector:
    matchLabels: {app: db}
  bootstrap:
    # The tiny guest serves its first-boot data on port 80.
    document: |
      {"ignition": {"version": "3.4.0"}, "page": "version 1, member $(NUMBER) of $(MEMBERS)"}
    values:
      - name: NUMBER
        valueFrom: {memberRef: {field: number}}
      - name: MEMBERS
        valueFrom: {groupRef: {each: "$(name)=$(address)"}}
  template:
    metadata:
      labels: {app: db}
    spec:
      machineClassRef: {name: example}
      volumes:
        - name: root
          localDisk: {image: tiny}
        - name: data
          emptyDisk: {sizeLimit: 100Mi}
      networkInterfaces:
        - name: eth0
          ephemeral:
            networkInterfaceTemplate:
              spec:
                networkRef: {name: group}
                ipFamilies: [IPv4]
                ips:
                  - ephemeral:
                      prefixTemplate:
                        spec: {prefixLength: 32, parentRef: {name: group}}
