"""Who may use which Machine on this pool's server."""

from dataclasses import dataclass

from aiohttp import web

from iri.keys import MACHINE_UID
from iri.service import NotFound, RuntimeService
from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key, Object
from poollet.kube.client import Kube
from poollet.options import ServerOptions
from poollet.serving.auth import Guard


@dataclass
class Access:
    """Authorizes a request, and finds the Machine that it is for."""

    kube: Kube
    runtime: RuntimeService
    pool_name: str
    options: ServerOptions

    async def admit(
        self, request: web.Request, subresource: str, verb: str = ""
    ) -> tuple[Key, str]:
        """Gives the Machine that is asked for, and the caller's name.

        The caller needs the right to that subresource of the Machine, or to the whole pool.
        """
        key = Key(request.match_info["namespace"], request.match_info["name"])
        if self.options.insecure_disable_auth:
            return key, "anyone"
        common = {
            "verb": verb or ("create" if request.method == "POST" else "get"),
            "group": Machine.group(),
            "version": "v1alpha1",
        }
        one_machine = (
            common | key._asdict() | {"resource": Machine.PLURAL, "subresource": subresource}
        )
        whole_pool = common | {
            "resource": MachinePool.PLURAL,
            "subresource": "proxy",
            "name": self.pool_name,
        }
        user = await self._guard.admit(request, "resourceAttributes", one_machine, whole_pool)
        return key, user.name

    async def admit_to_namespace(self, request: web.Request, verb: str, kind: type[Object]) -> str:
        """Gives the namespace that is asked for. The caller needs that right in all of it."""
        namespace = request.match_info["namespace"]
        await self.require_right(request, verb, kind, namespace)
        return namespace

    async def require_right(
        self, request: web.Request, verb: str, kind: type[Object], namespace: str
    ) -> str:
        """Without a namespace, in all. Gives the caller's name."""
        if self.options.insecure_disable_auth:
            return "anyone"
        attributes = {
            "verb": verb,
            "group": kind.group(),
            "resource": kind.PLURAL,
            "namespace": namespace,
        }
        return (await self._guard.admit(request, "resourceAttributes", attributes)).name

    @property
    def _guard(self) -> Guard:
        return Guard(self.kube, self.pool_name, anonymous=self.options.anonymous)

    async def machine(self, key: Key) -> Machine:
        machine = await self.kube.get(Machine, key)
        if not machine or machine.pool != self.pool_name:
            raise NotFound
        return machine

    async def vm_of(self, key: Key) -> str:
        machine = await self.machine(key)
        # By UID: an orphan of the same name may be another tenant's.
        vms = await self.runtime.list_machines(labels={MACHINE_UID: machine.uid})
        if not vms:
            raise NotFound
        return vms[0].metadata.id
