# From a cloud image and an SSH key to a login, with NAT and a data disk.
#
#   1. Run poollet with --network-interface-plugin-name=bridge --bridge-nat.
#   2. poollet image import debian debian-13-genericcloud-amd64.qcow2
#   3. Put your pool's name and your key below, and: kubectl apply -f cloud-image.yaml
#   4. On the host: ssh admin@10.79.0.10
apiVersion: compute.ironcore.dev/v1alpha1
kind: MachineClass
metadata:
  name: medium
capabilities:
  cpu: 1
  memory: 1Gi
---
apiVersion: v1
kind: Secret
metadata:
  name: shop
stringData:
  user-data: |
    #cloud-config
    users:
      - name: admin
        shell: /bin/bash
        sudo: ALL=(ALL) NOPASSWD:ALL
        ssh_authorized_keys:
          - YOUR-PUBLIC-KEY
    # A disk's serial starts with its device, whatever name the kernel gives it.
    bootcmd:
      - for disk in /dev/disk/by-id/virtio-odb-*; do blkid $disk || mkfs.ext4 -L data $disk; done
    mounts:
      - [LABEL=data, /srv]
---
apiVersion: networking.ironcore.dev/v1alpha1
kind: Network
metadata:
  name: shop
---
apiVersion: networking.ironcore.dev/v1alpha1
kind: NetworkInterface
metadata:
  name: shop
spec:
  networkRef: {name: shop}
  ipFamilies: [IPv4]
  ips:
    - value: 10.79.0.10
---
apiVersion: compute.ironcore.dev/v1alpha1
kind: Machine
metadata:
  name: shop
spec:
  machineClassRef: {name: medium}
  machinePoolRef: {name: host-1}
  ignitionRef: {name: shop, key: user-data}
  volumes:
    - name: root
      localDisk: {image: debian, sizeLimit: 20Gi}
    - name: data
      device: odb
      emptyDisk: {sizeLimit: 10Gi}
  networkInterfaces:
    - name: eth0
      networkInterfaceRef: {name: shop}
