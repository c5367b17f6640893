"""From a kubeconfig to a connection."""

import contextlib
import logging
import os
import urllib.parse
import urllib.request
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from iri.base.errors import Fatal, describe
from poollet.kube.client import Kube
from poollet.kube.transport import Credentials, Transport


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | Path | None = None) -> AsyncIterator[Kube]:
    """Without a path, it tries $KUBECONFIG, the pod's own credentials, then ~/.kube/config."""
    async with connect_with(await load_credentials(kubeconfig)) as kube:
        yield kube


@contextlib.asynccontextmanager
async def connect_with(credentials: Credentials) -> AsyncIterator[Kube]:
    async with contextlib.aclosing(Transport(credentials)) as transport:
        yield Kube(transport)


async def load_credentials(source: str | Path | dict[str, Any] | None) -> Credentials:
    source = source or os.environ.get("KUBECONFIG")
    if not source and "KUBERNETES_SERVICE_HOST" not in os.environ:
        source = Path.home() / ".kube/config"
        if not os.path.exists(source):
            raise Fatal("there is no kubeconfig: give --kubeconfig, or --standalone to run alone")
    name = f"kubeconfig {source}" if isinstance(source, str | Path) else "the credentials"
    settings = Configuration()
    logging.getLogger("kubernetes").setLevel(logging.CRITICAL)
    try:
        if isinstance(source, dict):
            await config.load_kube_config_from_dict(source, client_configuration=settings)
        elif source:
            if os.pathsep not in str(source):
                Path(source).open().close()  # the library would only say that it is invalid
            await config.load_kube_config(
                str(source), client_configuration=settings, persist_config=False
            )
        else:
            config.load_incluster_config(client_configuration=settings)
        tls = RESTClientObject(settings).ssl_context
    except yaml.MarkedYAMLError as error:  # its text would quote the file, keys and all
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Fatal(f"{name}, line {line}: {error.problem}") from None
    except OSError as error:
        raise Fatal(f"{name}: {error.strerror or error}") from None
    except Exception as error:  # the library raises whatever a malformed file trips over
        raise Fatal(f"{name} can't be used: {describe(error)}") from None
    finally:
        # It copies our key to /tmp and removes that only at a clean exit, which may never come.
        config.kube_config._cleanup_temp_files()
    if not str(settings.host).startswith(("https://", "http://")):
        raise Fatal(f"{name}: its server must start with https://")

    async def authorization() -> str:
        return str((await settings.auth_settings()).get("BearerToken", {}).get("value", ""))

    proxy = settings.proxy or _proxy_for(settings.host)
    return Credentials(settings.host, tls, authorization, settings.tls_server_name, proxy)


def _proxy_for(server: str) -> str | None:
    url = urllib.parse.urlsplit(server)
    if url.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc):
        return None
    return urllib.request.getproxies().get(url.scheme)
