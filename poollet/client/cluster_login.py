"""An administrator's kubeconfig for a cluster of the recipe `kubernetes`."""

import datetime

import yaml

from poollet.api.bootstrap import AUTHORITY_CERTIFICATE, AUTHORITY_KEY
from poollet.api.core import Secret
from poollet.api.network_services import LoadBalancer
from poollet.api.networking import NetworkInterface
from poollet.base.errors import Fatal
from poollet.base.options import Endpoint
from poollet.base.pki import Identity, key_pem
from poollet.client.clusters import GuestCluster
from poollet.client.recipes import RECIPE_LABEL
from poollet.credentials.kubeconfig import certificate_user, cluster_entry, kubeconfig

_API_PORT = 6443


async def admin_kubeconfig(cluster: GuestCluster, lifetime: float) -> str:
    kube = cluster.session.kube
    name = cluster.key.name
    control = await cluster.group("control")
    if control.metadata.labels.get(RECIPE_LABEL) != "kubernetes":
        raise Fatal(f"{name} is no Kubernetes cluster")
    secret = await kube.get(Secret, control.neighbour(f"{name}-authority"))
    balancer = await kube.get(LoadBalancer, control.neighbour(f"{name}-api"))
    nic = await kube.get(NetworkInterface, control.neighbour(f"{control.member_name(0)}-eth0"))
    addressed = balancer or nic
    if not (secret and addressed and addressed.status.ips):
        raise Fatal(f"{name} has no authority or no address yet: see `poollet cluster status`")
    if not balancer:
        cluster.session.progress.print("without OVN, only the host of its control plane reaches it")
    try:
        authority = Identity.parse(secret.data[AUTHORITY_CERTIFICATE] + secret.data[AUTHORITY_KEY])
    except (KeyError, ValueError):
        raise Fatal(f"{secret} has no certificate with an EC key") from None
    admin = authority.issue("admin", "system:masters", (), datetime.timedelta(seconds=lifetime))
    server = f"https://{Endpoint(addressed.status.ips[0], _API_PORT)}"
    entry = cluster_entry(server, authority.certificate_pem)
    return yaml.safe_dump(
        kubeconfig(entry, certificate_user(admin.certificate_pem, key_pem(admin.key)))
    )
