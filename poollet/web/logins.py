"""Who is signed in. A browser holds a random key, and the server the user's own credentials."""

import contextlib
import os
import secrets
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from poollet.base.errors import Fatal
from poollet.base.files import write_file
from poollet.base.tasks import in_thread
from poollet.client.listing import may_list_everywhere
from poollet.client.progress import NoProgress
from poollet.client.session import Session
from poollet.credentials.cluster_info import ClusterInfo, remembering_servers
from poollet.credentials.connect import connect
from poollet.credentials.kubeconfig import kubeconfig, with_servers
from poollet.kube.client import Kube
from poollet.web.history import History
from poollet.web.tasks import Tasks

# In seconds.
_LINK_LASTS = 600.0
_LOGIN_LASTS = 12 * 3600.0  # without use
_MOST_LOGINS = 20  # of one user


@dataclass
class Login:
    """One user's access to the cluster."""

    session: Session
    user: str
    scope: str  # the namespace that lists show; empty for all
    environment: dict[str, str]  # of its commands
    tasks: Tasks
    history: History
    resources: contextlib.AsyncExitStack
    last_use: float = field(default_factory=time.monotonic)
    is_over: bool = False


class Logins:
    """With `cluster`, the entry of a kubeconfig, people may also sign in by a token."""

    def __init__(self, cluster: dict[str, Any] | None = None) -> None:
        self.cluster = cluster
        self._by_key: dict[str, Login] = {}
        self._links: dict[str, tuple[Login, float]] = {}  # by secret, each with its end
        self._tasks: defaultdict[str, Tasks] = defaultdict(Tasks)  # by user

    def find(self, key: str) -> Login | None:
        login = self._by_key.get(key)
        if not login or self._is_idle(login):
            return None
        login.last_use = time.monotonic()
        return login

    def admit(self, login: Login) -> str:
        """Gives the browser's key."""
        self._by_key[key := secrets.token_urlsafe(32)] = login
        return key

    def link_to(self, login: Login) -> str:
        """Gives a secret that works once."""
        end = time.monotonic() + _LINK_LASTS if self.cluster else float("inf")
        self._links[secret := secrets.token_urlsafe(32)] = login, end
        return secret

    def follow_link(self, secret: str) -> Login:
        login, end = self._links.get(secret, (None, 0))
        if not login or time.monotonic() > end:
            raise Fatal("this link has been used, or is too old")
        del self._links[secret]
        return login

    async def by_kubeconfig(self, path: str) -> Login:
        """Its commands also have this user's home, with its SSH keys."""
        environment = dict(os.environ) | ({"KUBECONFIG": path} if path else {})
        return await self._open(contextlib.AsyncExitStack(), path, environment)

    async def by_token(self, token: str) -> Login:
        """Its commands have an empty home, and nothing of the server's own environment."""
        assert self.cluster
        await self._sweep()
        async with contextlib.AsyncExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            path = home / "kubeconfig"
            config = kubeconfig(self.cluster, {"token": token})
            await in_thread(write_file, path, msgspec.json.encode(config))
            async with connect(path) as kube:
                user = await user_name(kube)
                servers = (await ClusterInfo.read(kube)).servers
                sees_all = await may_list_everywhere(kube)
            config = kubeconfig(with_servers(self.cluster, servers), {"token": token})
            if user.startswith("system:serviceaccount:") and not sees_all:
                config["contexts"][0]["context"]["namespace"] = user.split(":")[2]
            await in_thread(write_file, path, msgspec.json.encode(config))
            environment = {"HOME": str(home), "KUBECONFIG": str(path), "LANG": "C.UTF-8"}
            environment |= {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy")}
            own = [each for each in self._everyone() if each.user == user]
            for oldest in sorted(own, key=lambda each: each.last_use)[:-_MOST_LOGINS]:
                await self.end(oldest)
            return await self._open(stack.pop_all(), str(path), environment)

    async def end(self, login: Login) -> None:
        login.is_over = True
        self._by_key = {key: each for key, each in self._by_key.items() if each is not login}
        self._links = {key: each for key, each in self._links.items() if each[0] is not login}
        await login.resources.aclose()

    async def aclose(self) -> None:
        for login in self._everyone():
            await self.end(login)

    async def _open(
        self, stack: contextlib.AsyncExitStack, path: str, environment: dict[str, str]
    ) -> Login:
        async with stack:
            kube = await stack.enter_async_context(connect(path))
            async with remembering_servers(kube):
                user = await user_name(kube)
            session = Session(kube, kube.transport.credentials.namespace, path, NoProgress())
            scope = "" if await may_list_everywhere(kube) else session.namespace
            history = History(session, scope)
            stack.callback(history.stop)
            tasks = self._tasks[user]
            return Login(session, user, scope, environment, tasks, history, stack.pop_all())

    async def _sweep(self) -> None:
        now = time.monotonic()
        unused = [login for login, end in self._links.values() if now > end]
        for login in [*unused, *filter(self._is_idle, self._by_key.values())]:
            await self.end(login)

    def _everyone(self) -> list[Login]:
        return [*self._by_key.values(), *(login for login, _ in self._links.values())]

    def _is_idle(self, login: Login) -> bool:
        return bool(self.cluster) and time.monotonic() - login.last_use > _LOGIN_LASTS


async def user_name(kube: Kube) -> str:
    answer = await kube.review("authentication", "SelfSubjectReview", None)
    return str(answer["userInfo"]["username"])
