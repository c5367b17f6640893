"""A kubeconfig's `exec` plug-in: a program that prints a token or a client certificate."""

import asyncio
import datetime
import os
from typing import Annotated

import msgspec

from poollet.base.errors import Transient
from poollet.base.programs import output_of
from poollet.credentials.current_context import BadKubeconfig, Cluster, Exec
from poollet.credentials.logins import bearer, tls_for
from poollet.kube.errors import ApiError
from poollet.kube.login import Login, RequestCredentials

_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"
_DEADLINE = 60
_DEADLINE_AT_A_TERMINAL = 600  # someone may be typing a password


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime.datetime, msgspec.Meta(tz=True)] | None = None


class _Answer(msgspec.Struct):
    status: _Status


class ExecPlugin(Login):
    """It is run again when its answer has expired, or was refused."""

    def __init__(self, plugin: Exec, cluster: Cluster) -> None:
        super().__init__(RequestCredentials(tls_for(cluster)))
        self._plugin = plugin
        self._cluster = cluster
        self._status: _Status | None = None
        self._running = asyncio.Lock()

    async def credentials(self) -> RequestCredentials:
        async with self._running:
            if self._status is None or _has_expired(self._status):
                try:
                    status = await self._run()
                    self._credentials = self._credentials_in(status)
                except (Transient, BadKubeconfig) as error:
                    name = self._plugin.command
                    raise ApiError(f"the kubeconfig's plug-in {name} failed: {error}") from None
                self._status = status
        return self._credentials

    def refused(self, shown: RequestCredentials) -> None:
        if shown is self._credentials:
            self._status = None

    async def _run(self) -> _Status:
        plugin = self._plugin
        interactive = plugin.interactive_mode != "Never" and os.isatty(0)
        if plugin.interactive_mode == "Always" and not interactive:
            raise Transient("it needs a terminal")
        environment = os.environ | {each.name: each.value for each in plugin.env}
        environment["KUBERNETES_EXEC_INFO"] = self._request(interactive)
        try:
            printed = await output_of(
                plugin.command,
                *plugin.args,
                environment=environment,
                at_terminal=interactive,
                deadline=_DEADLINE_AT_A_TERMINAL if interactive else _DEADLINE,
            )
            return msgspec.json.decode(printed, type=_Answer).status
        except Transient as error:
            raise Transient(f"{error} {plugin.install_hint}".strip()) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Transient("what it printed is no ExecCredential") from None

    def _request(self, interactive: bool) -> str:
        spec: dict[str, object] = {"interactive": interactive}
        if self._plugin.provide_cluster_info:
            cluster = msgspec.to_builtins(self._cluster)
            for each in cluster.pop("extensions", ()):
                if each.get("name") == _CLUSTER_EXTENSION:
                    cluster["config"] = each.get("extension")
            spec["cluster"] = cluster
        request = {"apiVersion": self._plugin.api_version, "kind": "ExecCredential", "spec": spec}
        return msgspec.json.encode(request).decode()

    def _credentials_in(self, status: _Status) -> RequestCredentials:
        certificate = status.client_certificate_data
        key = status.client_key_data or ""
        if not (status.token or certificate):
            raise Transient("it gave neither a token nor a certificate")
        tls = self._credentials.tls
        if certificate:
            tls = tls_for(self._cluster, certificate.encode(), key.encode())
        return RequestCredentials(tls, bearer(status.token, "its answer") if status.token else "")


def _has_expired(status: _Status) -> bool:
    end = status.expiration_timestamp
    return end is not None and end <= datetime.datetime.now(datetime.UTC)
