# The least that boots. In `poollet demo`, the pool is "demo" and the image "tiny" is there.
apiVersion: compute.ironcore.dev/v1alpha1
kind: MachineClass
metadata:
  name: example
capabilities:
  cpu: 1
  memory: 192Mi
---
apiVersion: v1
kind: Secret
metadata:
  name: web-1
stringData:
  ignition.yaml: |
    {"ignition": {"version": "3.4.0"}}
---
apiVersion: compute.ironcore.dev/v1alpha1
kind: Machine
metadata:
  name: web-1
spec:
  machineClassRef: {name: example}
  machinePoolRef: {name: demo}
  power: "On" # in quotes, or YAML takes it for true
  ignitionRef: {name: web-1}
  volumes:
    - name: root
      localDisk: {image: tiny}
