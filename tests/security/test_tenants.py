"""What a tenant gets with its real kubeconfig, on a host with no options."""

import base64
import http.server
import json
import os
import ssl
import types

import pytest
import requests
import yaml

from poollet.api.compute import SERVING_CERTIFICATE
from poollet.base.pki import Identity
from poollet.serving.tls import own_certificate
from tests.integration.test_registries import HTPASSWD
from tests.lab.base import eventually, neighbour_host, scratch_folder, sh
from tests.lab.cluster import Refusal
from tests.lab.host import empty_disk, https_session
from tests.lab.images import Registry
from tests.lab.standalone import Standalone, User
from tests.lab.web import Web, serving

PUBLIC = "198.51.100.7"  # behind a router, and so of no subnet of the host's


@pytest.fixture(scope="module")
def site(shared_virt):
    with (
        scratch_folder() as folder,
        neighbour_host("uplink", "192.0.2.1/24", "192.0.2.2/24") as there,
        Web(folder / "web", "192.0.2.1").started() as web,
    ):
        sh(*there, "ip", "addr", "add", f"{PUBLIC}/32", "dev", "eth0")
        sh("ip", "route", "add", PUBLIC, "via", "192.0.2.2")
        (folder / "users").write_text(HTPASSWD)
        guarded = {"auth": {"htpasswd": {"realm": "r", "path": str(folder / "users")}}}
        registry = Registry(folder / "registry", guarded, ("user", "sesame"), ip="192.0.2.1")
        # The public address leads to the same registry and the same files.
        sh(*there, "sysctl", "net.ipv4.ip_forward=1")
        forward = "chain a { type nat hook prerouting priority 0; dnat to 192.0.2.1; }"
        back = "chain b { type nat hook postrouting priority 0; masquerade; }"
        sh(*there, "nft", f"table ip lab {{ {forward}; {back}; }}")
        public_registry = f"{PUBLIC}:{registry.port}"
        logins = {public_registry: {"auth": base64.b64encode(b"user:sesame").decode()}}
        (folder / "config.json").write_text(json.dumps({"auths": logins}))
        site = Standalone(folder, shared_virt, insecure_registry=public_registry, cpu_overcommit=16)
        site.environment["DOCKER_CONFIG"] = str(folder)
        with registry.started(), site.started():
            site.api.put("MachineClass", "tiny", capabilities={"cpu": 1, "memory": "128Mi"})
            for name, mebibytes in (("small", 1), ("large", 6)):
                (web.folder / name).write_bytes(os.urandom(mebibytes << 20))
            done = site.cli("image", "import", "golden", web.folder / "small")
            assert done.returncode == 0, done.stderr
            site.private = web.url("small")
            site.public = web.url("").replace("192.0.2.1", PUBLIC)
            pushed = registry.push("secret", {"rootfs": web.folder / "small"})
            site.behind_login = pushed.replace("192.0.2.1", PUBLIC)
            yield site


def tenant(site, name, *flags):
    """Its client of the API shows the token of its kubeconfig."""
    config = site.operator("tenant", "create", name, *flags)
    token = yaml.safe_load(config)["users"][0]["user"]["token"]
    api = site.api.inside(name).showing(token)
    return types.SimpleNamespace(api=api, token=token, user=User(site.folder, config))


def machine(api, name, image="", volumes=(), nics=(), pool="alone"):
    root = [{"name": "root", "localDisk": {"image": image, "sizeLimit": "8Mi"}}] if image else []
    spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": pool}, "power": "Off"}
    spec |= {"volumes": [*root, *volumes], "networkInterfaces": list(nics)}
    api.put("Machine", name, spec=spec)


def test_a_tenant_gets_only_public_images_and_those_that_were_shared(site):
    images = {"imported": "golden", "private": site.private, "login": site.behind_login}
    for name, image in images.items():  # which also caches them
        machine(site.api, name, image)
        site.api.await_devices(name, "root")
    api = tenant(site, "shop").api
    for name, image in images.items():
        machine(api, name, image)
    machine(api, "public", site.public + "small")
    api.await_devices("public", "root")
    api.await_condition("imported", "an imported image is not for tenants", "VolumesReady")
    api.await_condition("private", "it leads to a private address", "VolumesReady")
    api.await_condition("login", "it needs a login, which no tenant gets", "VolumesReady")
    with pytest.raises(Refusal, match="forbidden"):
        api.patch("Namespace", "shop", metadata={"labels": None})

    shared = "golden", site.private, site.behind_login.replace("secret:v1", "*")
    site.operator("tenant", "create", "shop", *(f"--share={each}" for each in shared))
    for name in images:
        api.await_devices(name, "root")
    site.operator("tenant", "create", "shop", "--unshare=golden")
    machine(api, "later", "golden")
    api.await_condition("later", "not for tenants", "VolumesReady")


def test_its_images_and_detached_disks_count_against_its_quota(site):
    api = tenant(site, "lab", "--disk=12Mi").api

    def used():
        return api.get("ResourceQuota", "poollet")["metadata"]["annotations"]["poollet.dev/used"]

    machine(api, "large", site.public + "large")
    api.await_condition("large", "that the namespace's quota has left", "VolumesReady")
    assert list(site.state_dir.glob("images/tenants/lab/*/*")) == []
    site.operator("tenant", "create", "lab", "--disk=23Mi")
    api.await_devices("large", "root")
    eventually(lambda: used() == "requests.storage=15Mi")

    root = api.get("Machine", "large")["spec"]["volumes"]
    api.patch("Machine", "large", spec={"volumes": [*root, empty_disk("data")]})
    api.await_devices("large", "root", "data")
    vm = api.status("large")["machineID"].rpartition("/")[2]
    (disk,) = site.state_dir.glob(f"machines/{vm}/volumes/*-data/disk.raw")
    disk.write_bytes(os.urandom(8 << 20))  # as its guest would
    api.patch("Machine", "large", spec={"volumes": root})
    api.await_devices("large", "root")
    eventually(lambda: used() == "requests.storage=23Mi" and "detached" in os.listdir(disk.parent))
    with pytest.raises(Refusal, match="in its images and detached disks"):
        api.patch("Machine", "large", spec={"volumes": [*root, empty_disk("more")]})
    api.patch("Machine", "large", spec={"volumes": [*root, empty_disk("data")]})

    api.patch("Machine", "large", metadata={"annotations": {"poollet.dev/skip-trash": "true"}})
    api.delete("Machine", "large")
    eventually(lambda: used() == "requests.storage=0")


def test_a_tenant_cannot_take_anothers_subnet(site):
    first, second = (tenant(site, name).api for name in ("blue", "red"))
    address = second.get("Prefix", "default")["spec"]["prefix"].replace("0/24", "5")
    first.put("Network", "net", {"annotations": {"poollet.dev/plugin": "bridge"}})
    machine(first, "squatter", nics=[first.nic("eth0", address)])
    first.await_condition("squatter", "is not this tenant's", "NetworkInterfacesReady")
    machine(second, "owner", nics=[second.nic("eth0", address, network="default")])
    second.await_devices("owner", "eth0")
    refusal = site.operator.refused("tenant", "create", "blue", f"--subnet={address[:-1]}0/24")
    assert "overlaps a range of tenant red" in refusal


def test_a_host_sees_only_a_ticket_that_is_good_for_that_one_request(site):
    shop, shown = tenant(site, "logs"), []

    class StolenHost(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            shown.append(self.headers)
            self.send_response(200)
            self.end_headers()

    pem = own_certificate(site.folder / "stolen.pem", ["127.0.0.1"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    server = http.server.HTTPServer(("127.0.0.1", 0), StolenHost)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    certificate = Identity.load(pem).certificate_pem.decode()
    site.api.put("MachinePool", "stolen", {"annotations": {SERVING_CERTIFICATE: certificate}})
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"machinepoolletEndpoint": {"port": server.server_port}},
    }
    site.api.patch("MachinePool", "stolen", status=status)
    machine(shop.api, "there", pool="stolen")
    machine(shop.api, "here")
    with serving(server):
        shop.user("logs", "there")
    assert shop.token not in str(shown[0])
    replayed = {"Authorization": shown[0]["Authorization"]}
    as_token = {"Authorization": replayed["Authorization"].replace("Ticket", "Bearer")}
    url = shop.api.url("Machine")
    assert requests.get(url, headers=as_token, verify=site.api.authority).status_code == 401

    shop.api.await_state("here", "Shutdown")
    machines = f"https://{site.flags['address']}/apis/compute.ironcore.dev/namespaces/logs/machines"
    for path in ("here/log", "there/log", "there/export"):
        reply = https_session(site.state_dir).get(f"{machines}/{path}", headers=replayed)
        assert reply.status_code == 401
    assert "Shutdown" in shop.user("explain", "here")
    assert "only its last status" not in shop.user("explain", "here")
    shop.user("logs", "here")

    made = site.api.list("CertificateSigningRequest")[0]["spec"]
    spec = {"request": made["request"], "usages": ["client auth"]}
    asking = {"metadata": {"name": "own"}, "spec": spec | {"signerName": "example.com/any"}}
    with pytest.raises(Refusal, match="only for poollet's tickets"):
        shop.api.send("POST", shop.api.url("CertificateSigningRequest"), asking)
