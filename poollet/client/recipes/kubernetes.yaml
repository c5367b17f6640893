# A control plane with etcd on lasting disks, and workers that join by a certificate.
controlPlaneSizes: [1, 3]
control:
  usual: {cpu: 2, memory: 2Gi}
  least: {cpu: 1, memory: 1Gi}
worker:
  usual: {cpu: 2, memory: 2Gi}
  least: {cpu: 1, memory: 768Mi}
stateHolds: all objects of the cluster, and etcd's snapshots
wayIn: poollet cluster kubeconfig {{name}}

# The API's address, for the workers and for users.
onOvn:
  inner-address: {loadBalancerRef: {name: "{{name}}-inner"}}
  outer-address: {loadBalancerRef: {name: "{{name}}-api"}}
  balancers:
    - apiVersion: networking.ironcore.dev/v1alpha1
      kind: LoadBalancer
      metadata: {name: "{{name}}-api", labels: *labels}
      spec:
        type: Public
        networkRef: {name: "{{network}}"}
        networkInterfaceSelector: {matchLabels: {poollet.dev/fleet: "{{name}}-control"}}
        ports: [{port: 6443}]
    - apiVersion: networking.ironcore.dev/v1alpha1
      kind: LoadBalancer
      metadata: {name: "{{name}}-inner", labels: *labels}
      spec:
        type: Internal
        networkRef: {name: "{{network}}"}
        ips: [{ephemeral: {prefixTemplate: {spec: {parentRef: {name: "{{network}}"}}}}}]
        networkInterfaceSelector: {matchLabels: {poollet.dev/fleet: "{{name}}-control"}}
        ports: [{port: 6443}]
elsewhere:
  inner-address: &only-member {groupRef: {name: "{{name}}-control", each: $(address)}}
  outer-address: *only-member
  balancers: []

ownParts:
  - &address {name: ADDRESS, valueFrom: {memberRef: {field: address}}}
  - &api {name: API, valueFrom: "{{inner-address}}"}
  - &authority {name: AUTHORITY, valueFrom: {authority: {secret: "{{name}}-authority"}}}
  - &joining-value # each worker's own, by which it asks for its node's
    name: JOINING
    valueFrom:
      certificate: {authority: "{{name}}-authority", organization: "system:bootstrappers", days: 2}
  - &proxy-value
    name: PROXY
    valueFrom:
      certificate: {authority: "{{name}}-authority", commonName: "system:kube-proxy"}

  - &authority-file {path: /etc/kubernetes/ca.crt, content: $(AUTHORITY)}
  - &proxy-file {path: /etc/kubernetes/proxy.pem, permissions: "0600", content: $(PROXY)}
  - &environment
    path: /etc/cluster.env
    content: |
      ADDRESS=$(ADDRESS)
      API=$(API)
      PODS=172.20.0.0/16
      SERVICES=172.21.0.0/16

  - &kubeconfig
    path: /usr/local/sbin/write-kubeconfig
    permissions: "0755"
    content: |
      #!/bin/sh -e
      # write-kubeconfig NAME SERVER. It logs in by NAME.pem.
      umask 077
      pem=/etc/kubernetes/$1.pem
      cat >"/etc/kubernetes/$1.kubeconfig" <<END
      current-context: only
      contexts: [{name: only, context: {cluster: only, user: only}}]
      clusters:
        - name: only
          cluster: {server: "https://$2:6443", certificate-authority: /etc/kubernetes/ca.crt}
      users: [{name: only, user: {client-certificate: $pem, client-key: $pem}}]
      END

  # One unit for all programs: kube@NAME runs the script /etc/kubernetes/NAME.sh.
  - &unit
    path: /etc/systemd/system/kube@.service
    content: |
      [Unit]
      Wants=network-online.target
      After=network-online.target

      [Service]
      EnvironmentFile=/etc/cluster.env
      EnvironmentFile=-/etc/etcd.env
      WorkingDirectory=/etc/kubernetes
      ExecStart=/bin/bash -e -o pipefail %i.sh
      SyslogIdentifier=%i
      Restart=always
      RestartSec=3

      [Install]
      WantedBy=multi-user.target

  - &routes
    path: /etc/kubernetes/routes.sh
    content: |
      # A guest may send only from its own address, so Pods' packets travel inside IP.
      modprobe ipip
      ip link set tunl0 up
      while true; do
          curl --silent --fail --max-time 20 --cacert ca.crt --cert proxy.pem \
              "https://$API:6443/api/v1/nodes" |
              jq --raw-output --arg own "$ADDRESS" '
                  .items[] | .spec.podCIDR as $pods | .status.addresses[]?
                  | select($pods and .type == "InternalIP" and .address != $own)
                  | "route replace \($pods) via \(.address) dev tunl0 onlink"' |
              ip -batch - || true
          sleep 15
      done

objects:
  - *profile
  - "{{balancers}}"

  - apiVersion: poollet.dev/v1alpha1
    kind: MachineGroup
    metadata: {name: "{{name}}-control", labels: *control-labels}
    spec:
      replicas: "{{control-plane}}"
      spread: "{{spread}}"
      beforeRemoval:
        command: [/usr/local/sbin/leave, $(OCCASION)]
      selector: {matchLabels: *control-labels}
      template: *control-template
      bootstrap:
        values:
          - *address
          - *api
          - *authority
          - *proxy-value
          - {name: PUBLIC, valueFrom: "{{outer-address}}"}
          - {name: NUMBER, valueFrom: {memberRef: {field: number}}}
          - {name: MEMBERS, valueFrom: {groupRef: {each: $(address), separator: " "}}}
          - name: SIGNER
            valueFrom:
              authority: {secret: "{{name}}-authority", withKey: true}
          - name: ACCOUNTS # only its key is used, to sign service accounts' tokens
            valueFrom:
              authority: {secret: "{{name}}-accounts", withKey: true}
          - name: APISERVER
            valueFrom:
              certificate:
                authority: "{{name}}-authority"
                organization: system:masters # for its calls to kubelets
                hosts:
                  - $(API)
                  - $(PUBLIC)
                  - 172.21.0.1
                  - kubernetes
                  - kubernetes.default
                  - kubernetes.default.svc
                  - kubernetes.default.svc.cluster.local
          - name: ADMIN
            valueFrom:
              certificate:
                {authority: "{{name}}-authority", commonName: admin, organization: "system:masters"}
          - name: MANAGER
            valueFrom:
              certificate:
                {authority: "{{name}}-authority", commonName: "system:kube-controller-manager"}
          - name: SCHEDULER
            valueFrom:
              certificate: {authority: "{{name}}-authority", commonName: "system:kube-scheduler"}
          - {name: ETCD_AUTHORITY, valueFrom: {authority: {secret: "{{name}}-etcd"}}}
          - {name: ETCD, valueFrom: {certificate: {authority: "{{name}}-etcd"}}}
          - {name: FRONT_AUTHORITY, valueFrom: {authority: {secret: "{{name}}-front"}}}
          - {name: FRONT, valueFrom: {certificate: {authority: "{{name}}-front"}}}
        document:
          user: *account
          runcmd: *run-set-up
          write_files:
            - *environment
            - *require
            - *mount-state
            - *kubeconfig
            - *unit
            - *routes
            - *ready-service
            - *authority-file
            - *proxy-file
            - {path: /etc/kubernetes/signer.pem, permissions: "0600", content: $(SIGNER)}
            - {path: /etc/kubernetes/accounts.pem, permissions: "0600", content: $(ACCOUNTS)}
            - {path: /etc/kubernetes/apiserver.pem, permissions: "0600", content: $(APISERVER)}
            - {path: /etc/kubernetes/admin.pem, permissions: "0600", content: $(ADMIN)}
            - {path: /etc/kubernetes/manager.pem, permissions: "0600", content: $(MANAGER)}
            - {path: /etc/kubernetes/scheduler.pem, permissions: "0600", content: $(SCHEDULER)}
            - {path: /etc/kubernetes/etcd-ca.crt, content: $(ETCD_AUTHORITY)}
            - {path: /etc/kubernetes/etcd.pem, permissions: "0600", content: $(ETCD)}
            - {path: /etc/kubernetes/front-ca.crt, content: $(FRONT_AUTHORITY)}
            - {path: /etc/kubernetes/front.pem, permissions: "0600", content: $(FRONT)}
            - path: /etc/etcd.env
              content: |
                NUMBER=$(NUMBER)
                MEMBERS="$(MEMBERS)"
                DATA=/srv/state/etcd
                PEER_URL=https://$(ADDRESS):2380
                ETCDCTL_ENDPOINTS=https://$(ADDRESS):2379
                ETCDCTL_CACERT=/etc/kubernetes/etcd-ca.crt
                ETCDCTL_CERT=/etc/kubernetes/etcd.pem
                ETCDCTL_KEY=/etc/kubernetes/etcd.pem
                ETCDCTL_DIAL_TIMEOUT=20s
                ETCDCTL_COMMAND_TIMEOUT=60s

            - path: /etc/kubernetes/etcd.sh
              content: |
                mountpoint --quiet /srv/state
                initial=$HOSTNAME=$PEER_URL
                state=new
                others=()
                is_first=true
                [ "$NUMBER" = 0 ] || is_first=false
                if [ ! -d "$DATA/member" ]; then
                    for member in $MEMBERS; do
                        [ "$member" != "$ADDRESS" ] || continue
                        others+=("https://$member:2379")
                        # While another guest is up, this one must not start a second cluster.
                        if socat /dev/null "TCP:$member:22,connect-timeout=5" 2>/dev/null; then
                            is_first=false
                        fi
                    done
                fi
                if [ ! -d "$DATA/member" ] && ! $is_first; then
                    ETCDCTL_ENDPOINTS=$(IFS=,; echo "${others[*]}")
                    former=$(etcdctl member list | awk -F ', ' -v own="$PEER_URL" '$4 == own {print $1}')
                    [ -z "$former" ] || etcdctl member remove "$former"
                    # A learner has no vote, so a start that fails costs no quorum.
                    initial=$(etcdctl member add "$HOSTNAME" --learner --peer-urls "$PEER_URL" |
                        sed --quiet 's/^ETCD_INITIAL_CLUSTER="\(.*\)"/\1/p')
                    state=existing
                    touch "$DATA.learner"
                fi
                exec etcd --name "$HOSTNAME" --data-dir "$DATA" \
                    --initial-cluster "$initial" --initial-cluster-state $state \
                    --heartbeat-interval 500 --election-timeout 5000 \
                    --listen-peer-urls "$PEER_URL" --initial-advertise-peer-urls "$PEER_URL" \
                    --listen-client-urls "https://$ADDRESS:2379" \
                    --advertise-client-urls "https://$ADDRESS:2379" \
                    --client-cert-auth --trusted-ca-file etcd-ca.crt \
                    --cert-file etcd.pem --key-file etcd.pem \
                    --peer-client-cert-auth --peer-trusted-ca-file etcd-ca.crt \
                    --peer-cert-file etcd.pem --peer-key-file etcd.pem
            - path: /etc/kubernetes/apiserver.sh
              content: |
                if [ -e "$DATA.learner" ]; then
                    all=$(printf 'https://%s:2379,' $MEMBERS)
                    others=$(echo "$all" | sed "s|https://$ADDRESS:2379,||; s/,\$//")
                    export ETCDCTL_ENDPOINTS=$others
                    own=$(etcdctl member list | grep --fixed-strings ", $PEER_URL,")
                    [[ $own == *false ]] || etcdctl member promote "${own%%,*}"
                    rm "$DATA.learner"
                fi
                curl --silent --fail --cacert etcd-ca.crt --cert etcd.pem "https://$ADDRESS:2379/health"
                exec kube-apiserver --advertise-address "$ADDRESS" \
                    --service-cluster-ip-range "$SERVICES" \
                    --etcd-servers "https://$ADDRESS:2379" --etcd-cafile etcd-ca.crt \
                    --etcd-certfile etcd.pem --etcd-keyfile etcd.pem \
                    --tls-cert-file apiserver.pem --tls-private-key-file apiserver.pem \
                    --client-ca-file ca.crt \
                    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
                    --kubelet-client-certificate apiserver.pem --kubelet-client-key apiserver.pem \
                    --kubelet-preferred-address-types InternalIP --allow-privileged \
                    --service-account-issuer https://kubernetes.default.svc.cluster.local \
                    --service-account-key-file accounts.pem \
                    --service-account-signing-key-file accounts.pem \
                    --enable-aggregator-routing --requestheader-client-ca-file front-ca.crt \
                    --proxy-client-cert-file front.pem --proxy-client-key-file front.pem \
                    --requestheader-username-headers X-Remote-User \
                    --requestheader-group-headers X-Remote-Group \
                    --requestheader-extra-headers-prefix X-Remote-Extra- \
                    --shutdown-watch-termination-grace-period 5s
            - path: /etc/kubernetes/manager.sh
              content: |
                until api-is-up; do sleep 3; done
                exec kube-controller-manager --kubeconfig manager.kubeconfig --secure-port 0 \
                    --use-service-account-credentials --root-ca-file ca.crt \
                    --service-account-private-key-file accounts.pem \
                    --cluster-signing-cert-file ca.crt --cluster-signing-key-file signer.pem \
                    --allocate-node-cidrs --cluster-cidr "$PODS" \
                    --service-cluster-ip-range "$SERVICES" \
                    --leader-elect-lease-duration 45s --leader-elect-renew-deadline 40s \
                    --leader-elect-retry-period 8s
            - path: /etc/kubernetes/scheduler.sh
              content: |
                until api-is-up; do sleep 3; done
                exec kube-scheduler --kubeconfig scheduler.kubeconfig --secure-port 0 \
                    --leader-elect-lease-duration 45s --leader-elect-renew-deadline 40s \
                    --leader-elect-retry-period 8s
            - path: /etc/kubernetes/upkeep.sh
              content: |
                until api-is-up; do sleep 3; done
                kubectl --kubeconfig admin.kubeconfig apply --server-side --validate=false \
                    --filename joining.yaml
                while sleep 1h; do etcd-snapshot; done
            - path: /etc/kubernetes/joining.yaml
              content: |
                apiVersion: rbac.authorization.k8s.io/v1
                kind: ClusterRole
                metadata: {name: joining}
                rules:
                  - apiGroups: [certificates.k8s.io]
                    resources: [certificatesigningrequests, certificatesigningrequests/nodeclient]
                    verbs: [create, get, list, watch]
                ---
                apiVersion: rbac.authorization.k8s.io/v1
                kind: ClusterRoleBinding
                metadata: {name: joining}
                roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joining}
                subjects: [{kind: Group, name: "system:bootstrappers"}]
                ---
                # A node renews its certificate, and drains itself. NodeRestriction keeps it to its own.
                apiVersion: rbac.authorization.k8s.io/v1
                kind: ClusterRole
                metadata: {name: joined}
                rules:
                  - apiGroups: [certificates.k8s.io]
                    resources: [certificatesigningrequests/selfnodeclient]
                    verbs: [create]
                  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
                  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
                  - {apiGroups: [""], resources: [pods], verbs: [get]}
                ---
                apiVersion: rbac.authorization.k8s.io/v1
                kind: ClusterRoleBinding
                metadata: {name: joined}
                roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joined}
                subjects: [{kind: Group, name: "system:nodes"}]

            - path: /usr/local/sbin/api-is-up
              permissions: "0755"
              content: |
                #!/bin/sh -e
                . /etc/cluster.env
                curl --silent --fail --max-time 30 --output /dev/null \
                    --cacert /etc/kubernetes/ca.crt "https://$ADDRESS:6443/readyz"
            - path: /usr/local/sbin/etcd-snapshot
              permissions: "0755"
              content: |
                #!/bin/sh -ea
                # Saves one, prints its path, and keeps the last 24.
                . /etc/etcd.env
                mkdir --parents --mode 700 /srv/state/snapshots
                file=/srv/state/snapshots/$(date --utc +%Y%m%dT%H%M%SZ).db
                etcdctl snapshot save "$file" >&2
                ls /srv/state/snapshots/*.db | head --lines -24 | xargs --no-run-if-empty rm
                echo "$file"
            - path: /usr/local/sbin/etcd-restore
              permissions: "0755"
              content: |
                #!/bin/sh -ea
                # With a file, this member starts alone from it. With --rejoin, it joins that one.
                . /etc/etcd.env
                source=${1:?give the file of a snapshot, or --rejoin}
                rm --recursive --force "$DATA.new"
                if [ "$source" != --rejoin ]; then
                    # With a later revision, all who watch the API know that they must list anew.
                    etcdutl snapshot restore "$source" --data-dir "$DATA.new" \
                        --name "$(hostname)" --initial-cluster "$(hostname)=$PEER_URL" \
                        --initial-advertise-peer-urls "$PEER_URL" \
                        --bump-revision 1000000000 --mark-compacted
                fi
                systemctl stop kube@apiserver kube@etcd
                mv "$DATA" "$DATA.before-$(date --utc +%Y%m%dT%H%M%SZ)"
                [ "$source" = --rejoin ] || mv "$DATA.new" "$DATA"
                systemctl restart kube@etcd kube@apiserver kube@manager kube@scheduler
            - path: /usr/local/sbin/leave
              permissions: "0755"
              content: |
                #!/bin/sh -ea
                # A member that will not return gives up its vote, so that the others keep a quorum.
                . /etc/etcd.env
                [ "$1" = delete ] && [ -d "$DATA/member" ] || exit 0
                members=$(etcdctl member list)
                [ "$(echo "$members" | wc --lines)" -gt 1 ] || exit 0
                etcdctl member remove "$(echo "$members" | awk -F ', ' -v own="$PEER_URL" '$4 == own {print $1}')"
                systemctl stop kube@etcd
                mv "$DATA" "$DATA.before-$(date --utc +%Y%m%dT%H%M%SZ)"
            - path: /usr/local/sbin/set-up
              permissions: "0755"
              content: |
                #!/bin/sh -e
                require kube-apiserver kube-controller-manager kube-scheduler kubectl \
                    etcd etcdctl etcdutl curl jq
                . /etc/cluster.env
                mount-state
                for user in admin manager scheduler; do
                    write-kubeconfig $user "$ADDRESS"
                done
                ln --symbolic api-is-up /usr/local/sbin/is-ready
                systemctl enable --now --no-block ready \
                    kube@etcd kube@apiserver kube@manager kube@scheduler kube@upkeep kube@routes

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
        timeoutSeconds: 900
      selector: {matchLabels: *worker-labels}
      template: *worker-template
      bootstrap:
        values: [*address, *api, *authority, *joining-value, *proxy-value]
        document:
          user: *account
          runcmd: *run-set-up
          write_files:
            - *environment
            - *require
            - *kubeconfig
            - *unit
            - *routes
            - *ready-service
            - *authority-file
            - *proxy-file
            - {path: /etc/kubernetes/joining.pem, permissions: "0600", content: $(JOINING)}
            - path: /etc/containerd/config.toml
              content: |
                version = 2
                [plugins."io.containerd.grpc.v1.cri"]
                sandbox_image = "localhost/pause:1"
                registry.config_path = "/etc/containerd/certs.d"
                cni = {bin_dir = "/usr/lib/cni", conf_template = "/etc/kubernetes/pods.conflist"}
                [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
                runtime_type = "io.containerd.runc.v2"
                options.SystemdCgroup = true
            - path: /etc/kubernetes/pods.conflist
              content: |
                {"cniVersion": "1.0.0", "name": "pods", "plugins": [
                  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
                   "mtu": 1280, "ipam": {"type": "host-local", "subnet": "{{.PodCIDR}}"}},
                  {"type": "portmap", "capabilities": {"portMappings": true}}
                ]}
            - path: /etc/kubernetes/kubelet.yaml
              content: |
                apiVersion: kubelet.config.k8s.io/v1beta1
                kind: KubeletConfiguration
                authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
                cgroupDriver: systemd
                rotateCertificates: true
                clusterDomain: cluster.local
                clusterDNS: [172.21.0.10]
                resolvConf: /run/systemd/resolve/resolv.conf
            - path: /etc/kubernetes/kubelet.sh
              content: |
                # Its Pods' packets to other nodes' Pods keep their addresses. All others get ours.
                add_rule() { iptables --table "$1" --check "${@:2}" 2>/dev/null || iptables --table "$1" --append "${@:2}"; }
                modprobe br_netfilter
                modprobe ipip
                sysctl --quiet net.ipv4.ip_forward=1
                add_rule nat POSTROUTING --source "$PODS" ! --destination "$PODS" --jump MASQUERADE
                # A Pod answers a node by the tunnel, if that has called by it.
                add_rule mangle PREROUTING --in-interface tunl0 ! --source "$PODS" --jump CONNMARK --set-mark 1/1
                add_rule mangle PREROUTING --in-interface cni0 --match connmark --mark 1/1 --jump MARK --set-mark 1/1
                ip link set tunl0 up
                ip route replace default dev tunl0 table 100
                ip rule list table 100 | grep --quiet . || ip rule add fwmark 1/1 table 100

                ctr --namespace k8s.io images import /usr/local/share/pause.tar \
                    --label io.cri-containerd.pinned=pinned
                until curl --silent --fail --max-time 30 --cacert ca.crt "https://$API:6443/readyz"; do
                    sleep 3
                done
                exec kubelet --config kubelet.yaml --node-ip "$ADDRESS" \
                    --bootstrap-kubeconfig joining.kubeconfig --kubeconfig kubelet.kubeconfig
            - path: /etc/kubernetes/proxy.sh
              content: |
                until [ -e kubelet.kubeconfig ]; do sleep 3; done
                exec kube-proxy --kubeconfig proxy.kubeconfig --cluster-cidr "$PODS"
            - path: /usr/local/sbin/is-ready
              permissions: "0755"
              content: |
                #!/bin/sh -e
                # Once it has been Ready, the control plane's absence is not the worker's fault.
                . /etc/cluster.env
                curl --silent --fail --max-time 30 --output /dev/null http://127.0.0.1:10248/healthz
                [ -e /run/registered ] ||
                    curl --silent --fail --max-time 30 --cacert /etc/kubernetes/ca.crt \
                        --cert /etc/kubernetes/proxy.pem "https://$API:6443/api/v1/nodes/$(hostname)" |
                    jq --exit-status 'any(.status.conditions[]; .type == "Ready" and .status == "True")'
                touch /run/registered
            - path: /usr/local/sbin/leave
              permissions: "0755"
              content: |
                #!/bin/sh -e
                # Evicts its Pods, as far as their budgets allow, and leaves the cluster.
                export KUBECONFIG=/etc/kubernetes/kubelet.kubeconfig
                [ -e $KUBECONFIG ] || exit 0 # it has never joined
                node=$(kubectl get node "$(hostname)" --ignore-not-found --output name)
                [ -n "$node" ] || exit 0
                kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data --force
                systemctl stop kube@kubelet
                kubectl delete "$node" --wait=false
            - path: /usr/local/sbin/set-up
              permissions: "0755"
              content: |
                #!/bin/sh -e
                require kubelet kube-proxy kubectl containerd ctr runc iptables curl jq
                . /etc/cluster.env
                write-kubeconfig proxy "$API"
                write-kubeconfig joining "$API"
                systemctl enable containerd
                systemctl restart containerd
                systemctl enable --now --no-block ready kube@kubelet kube@proxy kube@routes
