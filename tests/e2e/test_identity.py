import base64
import datetime

import pytest
import yaml
from cryptography import x509

from poollet.api.compute import BOOTSTRAP_GROUP, POOLS_GROUP
from poollet.credentials.kubeconfig import kubeconfig
from poollet.manifests.rbac import allow_in, granted, group
from tests.lab.base import eventually
from tests.lab.cluster import Cluster, pool_user


class HastyCluster(Cluster):
    def manager_flags(self):
        return super().manager_flags() | {"cluster-signing-duration": "12s"}


@pytest.fixture(scope="module")
def cluster(lab_folder):
    with HastyCluster(lab_folder / "hasty").started() as cluster:
        token = {"token-id": b"abcdef", "token-secret": b"0123456789abcdef"}
        token |= {
            "usage-bootstrap-authentication": b"true",
            "auth-extra-groups": BOOTSTRAP_GROUP.encode(),
        }
        data = {key: base64.b64encode(value).decode() for key, value in token.items()}
        kind = "bootstrap.kubernetes.io/token"
        cluster.api.inside("kube-system").put(
            "Secret", "bootstrap-token-abcdef", type=kind, data=data
        )
        entry = {"server": cluster.server, "certificate-authority": "ca.crt"}
        cluster.bootstrap = cluster.folder / "bootstrap"
        cluster.bootstrap.write_text(
            yaml.safe_dump(kubeconfig(entry, {"token": "abcdef.0123456789abcdef"}))
        )
        yield cluster


def approve_next(api):
    """Plays the approver. Gives the name of who asked."""
    kind = "CertificateSigningRequest"
    request = eventually(lambda: [each for each in api.list(kind) if not each["status"]])[0]
    approved = {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}
    api.send(
        "PATCH",
        api.url(kind, request["metadata"]["name"]) + "/approval",
        approved,
        "merge-patch+json",
    )
    return request["spec"]["username"]


def certificate_in(content):
    data = yaml.safe_load(content)["users"][0]["user"]["client-certificate-data"]
    return x509.load_pem_x509_certificate(base64.b64decode(data))


def test_an_expired_certificate_is_bootstrapped_again_and_then_renewed_in_time(
    make_host, cluster, api
):
    host = make_host(
        bootstrap_kubeconfig=cluster.bootstrap,
        rotate_certificates="true",
        heartbeat_interval="500ms",
    )
    stored = host.flags["kubeconfig"]
    expired = cluster.authority.issue(
        pool_user(host.pool), POOLS_GROUP, (), -datetime.timedelta(hours=1)
    )
    stored.write_bytes(cluster.certificates.kubeconfig_for(expired))

    host.launch()
    assert approve_next(api) == "system:bootstrap:abcdef"
    host.await_log("registered")
    first = certificate_in(stored.read_bytes())
    assert first.subject.rfc4514_string() == f"CN={pool_user(host.pool)},O={POOLS_GROUP}"
    assert stored.stat().st_mode & 0o777 == 0o600

    assert approve_next(api) == pool_user(host.pool)
    eventually(lambda: datetime.datetime.now(datetime.UTC) > first.not_valid_after_utc, every=0.2)
    host.await_heartbeats()
    assert certificate_in(stored.read_bytes()) != first
    assert host.process.poll() is None


def test_a_stored_kubeconfig_needs_no_bootstrap_file_and_may_name_files(make_host, cluster):
    host = make_host(bootstrap_kubeconfig=cluster.folder / "removed")
    cluster.authority.issue(pool_user(host.pool), POOLS_GROUP).save(cluster.folder / "own.pem")
    entry = {"server": cluster.server, "certificate-authority": "ca.crt"}
    user = {"client-certificate": "own.pem", "client-key": "own.pem"}
    host.flags["kubeconfig"].write_text(yaml.safe_dump(kubeconfig(entry, user)))
    assert "asked for a client certificate" not in host.start().log


def test_the_kubeconfig_can_be_kept_in_a_secret(make_host, cluster, api):
    for request in api.list("CertificateSigningRequest"):
        api.delete("CertificateSigningRequest", request["metadata"]["name"])
    secret = {"kubeconfig_secret_name": "mine", "kubeconfig_secret_namespace": api.namespace}
    host = make_host(kubeconfig=None, bootstrap_kubeconfig=cluster.bootstrap, **secret)
    host.environment["KUBECONFIG"] = str(cluster.kubeconfig)
    host.launch()
    approve_next(api)
    host.await_log("registered")
    stored = base64.b64decode(api.get("Secret", "mine")["data"]["kubeconfig"])
    assert pool_user(host.pool) in certificate_in(stored).subject.rfc4514_string()


def test_only_the_leader_acts(make_host, api):
    leases = [allow_in("coordination.k8s.io", "leases", "get create patch")]
    for manifest in granted("lead", leases, [group(POOLS_GROUP)], api.namespace):
        api.apply(manifest)
    flags = {"leader_elect": "true", "leader_election_namespace": api.namespace}
    flags |= {"heartbeat_interval": "500ms", "heartbeat_lease_duration": "2s"}
    first = make_host(**flags).start()
    second = make_host(pool_name=first.pool, **flags).launch()
    second.await_log("waiting to lead")
    first.stop()
    second.await_log("registered")


def test_upstreams_flags_warn_once_or_are_refused(make_host):
    host = make_host(zap_devel="false", channel_capacity=5, machine_pool_name=None).start()
    assert host.log.count("has no meaning here") == 2
    refused = make_host(egress_selector_config="file").launch()
    assert refused.process.wait(60) == 1
    assert "--egress-selector-config can't be honoured" in refused.log
