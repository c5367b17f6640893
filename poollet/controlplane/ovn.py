"""OVN's two databases and ovn-northd, as children of a standalone host."""

import contextlib
import json
import os
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iri.server import is_served
from poollet.api.networks.chassis import SOUTHBOUND_PORT
from poollet.base.errors import Fatal
from poollet.base.files import PRIVATE, make_dir
from poollet.base.http import why_not_listen
from poollet.base.options import Endpoint
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread
from poollet.controlplane.child import Child

_PROGRAMS = ("ovsdb-server", "ovsdb-tool", "ovn-northd")


@dataclass
class Central:
    """Hosts reach the southbound database at `public`, by certificates of the cluster.

    `listening` is the IP address to listen on. The northbound one has only a socket.
    """

    folder: Path
    keys: Path
    listening: str
    public: str

    @property
    def northbound(self) -> str:
        return f"unix:{self.folder}/nb.sock"

    @property
    def southbound(self) -> str:
        return f"unix:{self.folder}/sb.sock"

    @property
    def controller_flags(self) -> list[str]:
        southbound = f"ssl:{Endpoint(self.public, SOUTHBOUND_PORT)}"
        return [f"--ovn-northbound={self.northbound}", f"--ovn-southbound={southbound}"]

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
        northd = ["ovn-northd", f"--ovnnb-db={self.northbound}", f"--ovnsb-db={self.southbound}"]
        async with (
            self._database("nb"),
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
        return Child([*command, *quiet], self.folder / f"{name}.log", os.environ | places, grace=1)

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
        host = f"[{self.listening}]" if ":" in self.listening else self.listening
        listener = {"target": f"pssl:{SOUTHBOUND_PORT}:{host}", "role": "ovn-controller"}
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
