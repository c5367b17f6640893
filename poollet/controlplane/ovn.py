"""OVN's two databases and ovn-northd, as children of a standalone host.

Of several members, the one whose controller leads has the active databases, and the others copy
them. OVN's Raft would let any host's certificate in as a peer, and so past its roles.
"""

import contextlib
import json
import os
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from iri.server import is_served
from poollet.api.compute import OVN_SETTINGS
from poollet.api.core import ConfigMap
from poollet.api.networks.chassis import SOUTHBOUND_PORT, Settings
from poollet.base.errors import Fatal
from poollet.base.files import PRIVATE, make_dir
from poollet.base.http import why_not_listen
from poollet.base.options import Endpoint
from poollet.base.programs import output_of
from poollet.base.tasks import forever, in_thread
from poollet.controlplane.child import Child
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, watching
from poollet.options import NORTHBOUND_PORT

_PROGRAMS = ("ovsdb-server", "ovsdb-tool", "ovn-northd")


@dataclass
class Central:
    """Hosts reach the southbound database at `public`, by certificates of the cluster.

    `listening` is the IP address to listen on. Only other members reach the northbound one.
    """

    folder: Path
    keys: Path
    listening: str
    public: str
    has_members: bool = False
    _children: dict[str, Child] = field(default_factory=dict)

    @property
    def northbound(self) -> str:
        return f"unix:{self.folder}/nb.sock"

    @property
    def southbound(self) -> str:
        return f"unix:{self.folder}/sb.sock"

    @property
    def public_southbound(self) -> str:
        return f"ssl:{Endpoint(self.public, SOUTHBOUND_PORT)}"

    @property
    def controller_flags(self) -> list[str]:
        return [f"--ovn-northbound={self.northbound}", f"--ovn-southbound={self.public_southbound}"]

    async def follow_leader(self, kube: Kube) -> None:
        """The controller that leads publishes its own southbound database."""
        commands = {name: list(child.command) for name, child in self._children.items()}

        def changed(change: Change[ConfigMap]) -> None:
            active = Settings.read(change.subject).southbound
            as_a_copy = {
                "nb": f"--sync-from={active.rpartition(':')[0]}:{NORTHBOUND_PORT}",
                "sb": f"--sync-from={active}",
                "northd": "--dry-run",
            }
            is_active = active in ("", self.public_southbound)
            for name, child in self._children.items():
                wanted = commands[name] if is_active else [*commands[name], as_a_copy[name]]
                if child.command != wanted:
                    child.command = wanted
                    child.restart()

        if self.has_members:
            async with watching(kube, ConfigMap, changed, Scope.only(OVN_SETTINGS)):
                await forever()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
            raise Fatal(f"--standalone-ovn needs {missing[0]}: install the package ovn-central")
        if cause := why_not_listen(Endpoint(self.listening, SOUTHBOUND_PORT)):
            raise Fatal(f"--standalone-ovn can't listen on port {SOUTHBOUND_PORT}: {cause}")
        make_dir(self.folder, PRIVATE)
        tls = [
            f"--private-key={self.keys}/api.pem",
            f"--certificate={self.keys}/api.pem",
            f"--ca-cert={self.keys}/ca.crt",
            "--remote=db:OVN_Southbound,SB_Global,connections",
        ]
        to_members = [
            f"--private-key={self.keys}/etcd.pem",
            f"--certificate={self.keys}/etcd.pem",
            f"--ca-cert={self.keys}/etcd-ca.crt",
            f"--remote={self._listener(NORTHBOUND_PORT)}",
        ]
        northd = ["ovn-northd", f"--ovnnb-db={self.northbound}", f"--ovnsb-db={self.southbound}"]
        async with (
            self._database("nb", *(to_members if self.has_members else [])),
            self._database("sb", *tls),
            self._child("northd", *northd).running(restart=True),
        ):
            yield

    def _database(self, name: str, *flags: str) -> contextlib.AbstractAsyncContextManager[None]:
        socket = self.folder / f"{name}.sock"
        command = ["ovsdb-server", f"{self.folder}/{name}.db", f"--remote=punix:{socket}", *flags]
        child = self._child(name, *command)
        child.before_start = lambda: self._make_or_convert(name)

        async def is_ready() -> bool:
            return is_served(socket)

        return child.running(is_ready, restart=True)

    def _child(self, name: str, *command: str) -> Child:
        quiet = ["-vconsole:info", "-vsyslog:off", f"--unixctl={self.folder}/{name}.ctl"]
        places = dict.fromkeys(("OVS_RUNDIR", "OVN_RUNDIR"), str(self.folder))
        log_file = self.folder / f"{name}.log"
        self._children[name] = Child([*command, *quiet], log_file, os.environ | places, grace=1)
        return self._children[name]

    def _listener(self, port: int) -> str:
        return f"pssl:{port}:{f'[{self.listening}]' if ':' in self.listening else self.listening}"

    async def _make_or_convert(self, name: str) -> None:
        """A database that is lost comes back empty, and the controller and OVN fill it again."""
        path = self.folder / f"{name}.db"
        programs = Path(shutil.which("ovn-northd") or "").parent
        schema = programs.parent / f"share/ovn/ovn-{name}.ovsschema"
        if not await in_thread(path.exists):
            await output_of("ovsdb-tool", "create", path, schema)
        elif (await output_of("ovsdb-tool", "needs-conversion", path, schema)).strip() == b"yes":
            await output_of("ovsdb-tool", "convert", path, schema)
        if name == "sb":
            await self._set_listener(path)

    async def _set_listener(self, path: Path) -> None:
        """Only a listener that is in the database can give its clients a role."""
        listener = {"target": self._listener(SOUTHBOUND_PORT), "role": "ovn-controller"}
        root = {"table": "SB_Global", "row": {"connections": ["named-uuid", "new"]}}
        select = {"op": "select", "table": "SB_Global", "where": [], "columns": ["_uuid"]}
        (found,) = await _transact(path, select)
        await _transact(
            path,
            {"op": "insert", "table": "Connection", "uuid-name": "new", "row": listener},
            {"op": "update", "where": [], **root} if found["rows"] else {"op": "insert", **root},
        )


async def _transact(path: Path, *operations: dict[str, Any]) -> Any:
    request = json.dumps(["OVN_Southbound", *operations])
    return json.loads(await output_of("ovsdb-tool", "transact", path, request))
