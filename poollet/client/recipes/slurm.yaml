# One controller, whose queue is on a lasting disk, and workers that register by themselves.
controlPlaneSizes: [1]
control:
  usual: {cpu: 1, memory: 1Gi}
  least: {cpu: 1, memory: 512Mi}
worker:
  usual: {cpu: 2, memory: 2Gi}
  least: {cpu: 1, memory: 512Mi}
stateHolds: the job queue
wayIn: poollet ssh {{name}}-control-0 sinfo

ownParts:
  - &controller
    name: CONTROLLER
    valueFrom:
      groupRef: {name: "{{name}}-control", each: $(name)($(address))}
  - &munge-value
    name: MUNGE_KEY
    valueFrom:
      randomKey: {secret: "{{name}}-munge", length: 128}
  - &munge-key
    path: /etc/munge/munge.key
    permissions: "0400"
    content: $(MUNGE_KEY)

  - &environment
    path: /etc/cluster.env
    content: |
      CLUSTER={{name}}
      CONTROLLER='$(CONTROLLER)'
      # Those of a worker's class. The memory is in MiB.
      CPUS=$(CPUS)
      MEMORY=$(MEMORY)
      GPUS=$(GPUS)
      # The rest is for the system.
      MEMORY_FOR_JOBS=$((MEMORY * 9 / 10 - 192))

  - &configure
    path: /usr/local/sbin/configure-slurm
    permissions: "0755"
    content: |
      #!/bin/sh -e
      . /etc/cluster.env
      chown munge: /etc/munge/munge.key
      cd /etc/slurm

      cat >slurm.conf <<END
      ClusterName=$CLUSTER
      SlurmctldHost=$CONTROLLER
      SlurmUser=slurm
      StateSaveLocation=/srv/state/slurm
      SlurmdSpoolDir=/var/lib/slurm/slurmd
      SlurmctldPidFile=/run/slurmctld/slurmctld.pid
      SlurmctldParameters=cloud_reg_addrs
      MaxNodeCount=1000
      ReturnToService=2
      MessageTimeout=60
      # While a new class rolls out, the copies of this file differ.
      DebugFlags=NO_CONF_HASH
      MpiDefault=none
      ProctrackType=proctrack/cgroup
      TaskPlugin=task/cgroup,task/affinity
      SelectType=select/cons_tres
      SelectTypeParameters=CR_Core_Memory
      DefMemPerCPU=$((MEMORY_FOR_JOBS / CPUS))
      GresTypes=gpu
      PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP
      END

      printf '%s\n' ConstrainCores=yes ConstrainRAMSpace=yes >cgroup.conf
      echo AutoDetect=off >gres.conf
      if [ "$GPUS" -gt 0 ]; then
          echo ConstrainDevices=yes >>cgroup.conf
          echo "Name=gpu File=/dev/nvidia[0-$((GPUS - 1))]" >>gres.conf
      fi

objects:
  - *profile

  - apiVersion: poollet.dev/v1alpha1
    kind: MachineGroup
    metadata: {name: "{{name}}-control", labels: *control-labels}
    spec:
      replicas: 1
      selector: {matchLabels: *control-labels}
      template: *control-template
      bootstrap:
        values:
          - *controller
          - *munge-value
          - name: CPUS
            valueFrom:
              classRef: {name: "{{worker-class}}", resource: cpu}
          - name: MEMORY
            valueFrom:
              classRef: {name: "{{worker-class}}", resource: memory}
          - name: GPUS
            valueFrom:
              classRef: {name: "{{worker-class}}", resource: nvidia.com/gpu}
        document:
          user: *account
          runcmd: *run-set-up
          write_files:
            - *environment
            - *munge-key
            - *require
            - *mount-state
            - *configure
            - *ready-service
            - path: /usr/local/sbin/is-ready
              permissions: "0755"
              content: |
                #!/bin/sh
                scontrol ping >/dev/null
            - path: /usr/local/sbin/slurm-metrics
              permissions: "0755"
              content: |
                #!/bin/bash
                # The node exporter serves this file on port 9100.
                set -e -o pipefail
                count() { sort | uniq --count | awk -v name="$1" '{print name "{state=\"" tolower($2) "\"}", $1}'; }
                cd /var/lib/prometheus/node-exporter
                trap 'rm --force slurm.prom' ERR
                {
                    sinfo --noheader --Node --format %T | count slurm_nodes
                    squeue --noheader --format %T | count slurm_jobs
                    sinfo --noheader --format %C | awk -F / '{
                        print "slurm_cpus{state=\"allocated\"}", $1
                        print "slurm_cpus{state=\"idle\"}", $2
                        print "slurm_cpus{state=\"other\"}", $3
                    }'
                } >slurm.new
                mv slurm.new slurm.prom
            - path: /etc/systemd/system/slurm-metrics.service
              content: |
                [Service]
                ExecStart=/usr/local/sbin/slurm-metrics
                Restart=always
                RestartSec=15

                [Install]
                WantedBy=multi-user.target
            - path: /usr/local/sbin/set-up
              permissions: "0755"
              content: |
                #!/bin/sh -e
                require slurmctld munged prometheus-node-exporter
                mount-state
                install --directory --owner slurm /srv/state/slurm
                configure-slurm
                services="munge slurmctld prometheus-node-exporter slurm-metrics ready"
                systemctl add-wants multi-user.target $services
                systemctl restart $services

  - apiVersion: poollet.dev/v1alpha1
    kind: MachineGroup
    metadata: {name: "{{name}}-worker", labels: *worker-labels}
    spec:
      replicas: "{{workers}}"
      startAtOnce: true
      whenScaled: Delete
      spread: "{{spread}}"
      beforeRemoval:
        command: [/usr/local/sbin/leave]
        timeoutSeconds: 86400
      selector: {matchLabels: *worker-labels}
      template: *worker-template
      bootstrap:
        values:
          - *controller
          - *munge-value
          - name: CPUS
            valueFrom:
              classRef: {resource: cpu}
          - name: MEMORY
            valueFrom:
              classRef: {resource: memory}
          - name: GPUS
            valueFrom:
              classRef: {resource: nvidia.com/gpu}
        document:
          user: *account
          runcmd: *run-set-up
          write_files:
            - *environment
            - *munge-key
            - *require
            - *configure
            - *ready-service
            - path: /usr/local/sbin/is-ready
              permissions: "0755"
              content: |
                #!/bin/sh -e
                # Once it has registered, the controller's absence is not the worker's fault.
                systemctl is-active --quiet slurmd
                [ -e /run/registered ] || scontrol show node "$(hostname)" >/dev/null
                touch /run/registered
            - path: /usr/local/sbin/leave
              permissions: "0755"
              content: |
                #!/bin/sh -e
                # Takes no new jobs, waits for those that run, and leaves the cluster.
                [ -d /etc/systemd/system/slurmd.service.d ] || exit 0 # it was never set up
                node=$(hostname)
                nodes=$(sinfo --noheader --Node --format %N)
                echo "$nodes" | grep --quiet --line-regexp "$node" || exit 0
                scontrol update nodename="$node" state=drain reason=leaving
                until jobs=$(squeue --noheader --nodelist "$node") && [ -z "$jobs" ]; do
                    sleep 5
                done
                systemctl stop slurmd
                scontrol delete nodename="$node"
            - path: /usr/local/sbin/set-up
              permissions: "0755"
              content: |
                #!/bin/sh -e
                require slurmd munged
                configure-slurm
                . /etc/cluster.env
                node="RealMemory=$MEMORY_FOR_JOBS"
                [ "$GPUS" = 0 ] || node="$node Gres=gpu:$GPUS"
                mkdir /etc/systemd/system/slurmd.service.d
                cat >/etc/systemd/system/slurmd.service.d/register.conf <<END
                [Service]
                ExecStart=
                ExecStart=/usr/sbin/slurmd --systemd -Z --conf "$node"
                Restart=on-failure
                END
                systemctl add-wants multi-user.target munge slurmd ready
                systemctl restart munge slurmd ready
