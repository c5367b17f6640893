# Any Debian from 12 on, or Ubuntu from 24.04 on.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates gcc libc6-dev libvirt-dev pkg-config python3-dev python3-venv
COPY pyproject.toml requirements.lock package.json package-lock.json README.md /source/
COPY tools/browser_libraries.py /source/tools/
COPY iri /source/iri
COPY poollet /source/poollet
RUN python3 -m venv /opt/poollet \
    && /opt/poollet/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM ${BASE_IMAGE}
# libvirt and QEMU are the host's. qemu-img makes disks, rbd Ceph's images, and restic backups,
# for which it may need ssh. The controller switches hosts off with fence-agents, which run
# ipmitool and snmp's programs.
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates ceph-common fence-agents ipmitool libvirt0 nftables openssh-client python3 \
    qemu-block-extra qemu-utils restic snmp tzdata wireguard-tools xz-utils zstd \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/poollet /opt/poollet
ENV PATH=/opt/poollet/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["poollet"]
CMD ["run"]
