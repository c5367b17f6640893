import aiohttp
import requests

from iri.service import Refused
from poollet.manifests.rbac import allow_in, granted
from tests.lab.base import call, eventually
from tests.lab.host import POOLLET, runtime_client
from tests.lab.terminal import terminal


def test_on_the_host_one_reader_at_a_time_types_into_the_guest(host, api):
    host.boot("web")
    command = POOLLET, "console", "web", f"--state-dir={host.state_dir}"
    with terminal(*command) as first:
        first.ask_the_guest()
        assert "someone else has this console open" in host.cli("console", "web").stderr
        assert first.leave() == 0
    with terminal(*command) as second:
        second.ask_the_guest()
        host.edit("web", power="Off")
        eventually(lambda: second.shows("the guest has stopped"))
    api.await_state("web", "Shutdown")
    assert "the guest is not running" in host.cli("console", "web").stderr


def test_a_url_is_good_once_and_a_reader_that_vanishes_frees_the_console(host):
    host.idler("web")
    guest = host.guest("web")

    async def open_and_vanish(url):
        async with aiohttp.ClientSession() as session:
            socket = await session.ws_connect(url, protocols=["v5.channel.k8s.io"])
            assert (await socket.receive_bytes()) == b"\1"

    with runtime_client(host.state_dir / "iri.sock") as runtime:

        def new_url():
            try:
                return runtime.exec(guest.id)
            except Refused:
                return None

        url = new_url()
        assert url.startswith("http://127.0.0.1:")
        call(open_and_vanish(url))
        assert requests.get(url).status_code == 404
        call(open_and_vanish(eventually(new_url)))


def test_from_anywhere_only_callers_with_the_right_get_through(make_host, api, cluster, folder):
    host = make_host().start()
    host.boot("web")
    elsewhere = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "other"}}
    api.put("Machine", "elsewhere", spec=elsewhere)
    for name in ("operator", "stranger"):
        api.put("ServiceAccount", name)
    right = allow_in("compute.ironcore.dev", "machinepools/proxy", "get") | {
        "resourceNames": [host.pool]
    }
    operator = {"kind": "ServiceAccount", "name": "operator", "namespace": api.namespace}
    for manifest in granted(host.pool, [right], [operator]):
        api.apply(manifest)

    def status(account, name="web", method="GET"):
        path = f"apis/compute.ironcore.dev/namespaces/{api.namespace}/machines/{name}/exec"
        headers = {"Authorization": f"Bearer {api.token(account)}"} if account else {}
        url = f"https://127.0.0.1:{host.port}/{path}"
        return host.https_session().request(method, url, headers=headers).status_code

    eventually(lambda: status("operator") == 400)  # let in, but it is no upgrade
    assert (status(None), status("stranger"), status("operator", method="POST")) == (401, 403, 403)
    assert status("operator", "elsewhere") == status("operator", "none") == 404

    remote = POOLLET, "console", f"{api.namespace}/web", f"--kubeconfig={cluster.kubeconfig}"
    with terminal(*remote) as first:
        first.ask_the_guest()
        with terminal(*remote) as second:
            eventually(lambda: second.shows("someone else has this console open"))
        assert first.leave() == 0
