# What both recipes use. It is read as the start of each, so that they can name its anchors.
parts:
  - &labels
    poollet.dev/cluster: "{{name}}"
    poollet.dev/recipe: "{{recipe}}"
  - &control-labels {<<: *labels, poollet.dev/role: control}
  - &worker-labels {<<: *labels, poollet.dev/role: worker}

  - &profile
    apiVersion: poollet.dev/v1alpha1
    kind: MachineProfile
    metadata: {name: "{{name}}-cluster", labels: *labels}
    spec:
      guestAgent: true # for the hooks
      readinessProbe:
        tcp: {port: 8099}

  - &annotations
    poollet.dev/profile: "{{name}}-cluster"
    poollet.dev/ssh-user: poollet
  - &account {name: poollet, ssh_authorized_keys: "{{ssh-keys}}"}
  - &root
    name: root
    localDisk: {image: "{{image}}", sizeLimit: "{{disk}}"}
  - &control-template
    metadata: {labels: *control-labels, annotations: *annotations}
    spec:
      machineClassRef: {name: "{{control-class}}"}
      networkInterfaces: ["{{nic}}"]
      volumes: [*root, "{{state-disk}}"]
  - &worker-template
    metadata: {labels: *worker-labels, annotations: *annotations}
    spec:
      machineClassRef: {name: "{{worker-class}}"}
      networkInterfaces: ["{{nic}}"]
      volumes: [*root]

  # `cluster create` looks for this line in each guest's serial log.
  - &run-set-up
    - set-up || echo "cluster error:" "its set-up has failed" >/dev/console
  - &require
    path: /usr/local/sbin/require
    permissions: "0755"
    content: |
      #!/bin/sh
      for program in qemu-ga socat "$@"; do
          if ! command -v "$program" >/dev/null; then
              echo "cluster error:" "its image lacks the program $program" >/dev/console
              exit 1
          fi
      done

  - &mount-state
    path: /usr/local/sbin/mount-state
    permissions: "0755"
    content: |
      #!/bin/sh -e
      # This disk outlives the guest, so only a blank one is formatted.
      disk=$(ls /dev/disk/by-id/virtio-odb-*)
      head --bytes 1M "$disk" >/run/state-head
      if cmp --silent --bytes 1M /run/state-head /dev/zero; then
          mkfs.ext4 -q -L state "$disk"
      fi
      rm /run/state-head
      mkdir --parents /srv/state
      echo "LABEL=state /srv/state ext4 defaults 0 2" >>/etc/fstab
      mount "$disk" /srv/state
      resize2fs "$disk"

  - &ready-service
    path: /etc/systemd/system/ready.service
    content: |
      [Unit]
      Description=Opens the port of the readiness probe while is-ready succeeds

      [Service]
      ExecStart=/bin/sh -c 'until is-ready; do sleep 3; done; \
          socat TCP-LISTEN:8099,fork,reuseaddr /dev/null & \
          while sleep 15 && is-ready; do true; done'
      Restart=always

      [Install]
      WantedBy=multi-user.target

