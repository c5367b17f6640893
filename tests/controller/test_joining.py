import base64
import re

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from poollet.api.compute import BOOTSTRAP_GROUP, LEASE_NAMESPACE, POOLS_GROUP
from poollet.api.core import CLIENT_SIGNER
from poollet.base.pki import PEM, new_key, subject
from tests.lab.base import eventually, unique
from tests.lab.cluster import Refusal, pool_user
from tests.lab.controller import paper_pool
from tests.lab.host import poollet


def invitation(cluster, *flags):
    access = f"--kubeconfig={cluster.kubeconfig}", f"--server={cluster.server}"
    made = poollet("token", "create", *access, *flags)
    return re.fullmatch(r"echo (\S+) \| poollet (.*)\n", made.stdout).groups()


def join(folder, token, command, pool):
    where = f"--state-dir={folder / pool}", f"--pool-name={pool}"
    return poollet(*command.split(), *where, input=f"{token}\r\n")


def test_a_token_gives_a_new_name_once_and_an_old_one_only_if_it_was_made_for_it(
    cluster, api, folder
):
    paper_pool(api, "old", {})
    first, second = invitation(cluster), invitation(cluster)
    assert "Joined as pool new" in join(folder, *first, "new").stdout
    assert "has joined already" in join(folder, *first, "new").stderr
    assert "pool new exists" in join(folder / "elsewhere", *second, "new").stderr
    assert "pool old exists: make a token for it" in join(folder, *first, "old").stderr
    for_old = invitation(cluster, "--for=old")
    assert "the token is for another pool" in join(folder, *for_old, "third").stderr
    assert join(folder, *for_old, "old").returncode == 0


def test_a_bad_line_is_refused_with_its_cause_and_changes_nothing(cluster, api, folder):
    (token, command), (expired, _) = invitation(cluster), invitation(cluster, "--ttl=1ms")
    requests = api.list("CertificateSigningRequest")
    for line, cause in (
        ((token[:-1], command), "the token is mistyped"),
        ((token[:7] + "0" * 16, command), "the token is wrong or has expired"),
        ((expired, command), "the token is wrong or has expired"),
        ((token, command[:-1]), "--ca-hash is mistyped"),
        ((token, command[:-64] + "0" * 64), "so the token was not sent"),
    ):
        refused = join(folder, *line, "host")
        assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
        assert cause in refused.stderr
        assert line[0] not in refused.stderr
    assert (list(folder.iterdir()), api.list("CertificateSigningRequest")) == ([], requests)


@pytest.mark.parametrize(
    ("asker", "name", "group", "host_names", "verdict"),
    [
        (BOOTSTRAP_GROUP, pool_user("fresh"), POOLS_GROUP, [], "Approved"),
        (BOOTSTRAP_GROUP, pool_user("other"), "system:nodes", [], "Denied"),
        (BOOTSTRAP_GROUP, "admin", POOLS_GROUP, [], "Denied"),
        (BOOTSTRAP_GROUP, pool_user("other"), POOLS_GROUP, [x509.DNSName("api")], "Denied"),
        (POOLS_GROUP, pool_user("own"), POOLS_GROUP, [], "Approved"),
        (POOLS_GROUP, pool_user("other"), POOLS_GROUP, [], "Denied"),
    ],
)
def test_only_exactly_a_pools_identity_is_approved(
    cluster, asker, name, group, host_names, verdict
):
    draft = x509.CertificateSigningRequestBuilder(subject(name, group))
    if host_names:
        draft = draft.add_extension(x509.SubjectAlternativeName(host_names), critical=False)
    request = base64.b64encode(draft.sign(new_key(), hashes.SHA256()).public_bytes(PEM)).decode()
    spec = {"request": request, "signerName": CLIENT_SIGNER, "usages": ["client auth"]}
    api, kind, csr = (
        cluster.client(pool_user("own"), asker),
        "CertificateSigningRequest",
        unique("r"),
    )
    api.send("POST", api.url(kind), {"metadata": {"name": csr}, "spec": spec})
    assert eventually(lambda: api.get(kind, csr)["status"]["conditions"][0]["type"]) == verdict


def test_a_host_changes_only_what_is_of_its_own_pool(cluster, api):
    leases = api.inside(LEASE_NAMESPACE)
    for pool in ("own", "other"):
        paper_pool(api, pool, {})
        leases.put("Lease", pool)
        bound = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": pool}}
        uid = api.put("Machine", pool, spec=bound)["metadata"]["uid"]
        claimed = {"claimRef": {"name": pool, "uid": uid}}
        api.put("Volume", pool, {"labels": {"poollet.dev/pool": pool}}, spec=claimed)
    api.put("Machine", "unbound", spec={"machineClassRef": {"name": "tiny"}})
    host, marked = cluster.client(pool_user("own"), POOLS_GROUP), {"annotations": {"a": "b"}}
    for namespace, kind, patch in (
        (api.namespace, "MachinePool", {"metadata": marked}),
        (api.namespace, "MachinePool", {"status": {"state": "Error"}}),
        (api.namespace, "Machine", {"metadata": marked}),
        (api.namespace, "Machine", {"status": {"state": "Running"}}),
        (api.namespace, "Volume", {"metadata": {"labels": {"poollet.dev/pool": None}}}),
        (LEASE_NAMESPACE, "Lease", {"metadata": marked}),
    ):
        assert host.inside(namespace).patch(kind, "own", **patch)
        with pytest.raises(Refusal, match="other is not of pool own"):
            host.inside(namespace).patch(kind, "other", **patch)
    with pytest.raises(Refusal, match="unbound is not of pool own"):
        host.inside(api.namespace).patch(
            "Machine", "unbound", spec={"machinePoolRef": {"name": "own"}}
        )
    owner = {"apiVersion": "v1", "kind": "Secret", "name": "gone", "uid": "1"}
    for kind in ("Machine", "Volume"):
        with pytest.raises(Refusal, match="a host can't change owners"):
            host.inside(api.namespace).patch(kind, "own", metadata={"ownerReferences": [owner]})
