"""Gets Debian 13's etcd, which also runs on Debian 12. apt checks the archive's signature."""

import contextlib
from pathlib import Path

from poollet.base.errors import Transient
from poollet.base.files import draft_dir, make_dir, publish_dir
from poollet.base.programs import output_of

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


async def download_etcd(folder: Path) -> None:
    """From the host's own mirror. Its apt's lists and packages stay as they are."""
    wanted = "--no-release-info", "--format=$(REPO_URI)", "Created-By: Packages", "Component: main"
    known = (await output_of("apt-get", "indextargets", *wanted)).decode().split()
    mirror = next((each for each in known if each.endswith(("/debian/", "/debian.list/"))), "")
    if not mirror:
        raise Transient("apt knows no mirror of Debian: put etcd 3.5.13 or later on PATH")
    with draft_dir(folder.parent) as work, draft_dir(folder.parent) as result:
        (work / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} trixie main\n")
        settings = {
            "Dir::Etc::SourceList": work / "sources.list",
            "Dir::Etc::SourceParts": make_dir(work / "parts"),
            "Dir::State::Lists": make_dir(work / "lists"),
            "Dir::Cache": work,
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            "Acquire::Retries": 1,
            "Acquire::http::Timeout": 10,
        }
        apt = "env", f"--chdir={work}", "apt-get", *(f"-o{k}={v}" for k, v in settings.items())
        await output_of(*apt, "update", "--error-on=any", deadline=600)
        await output_of(*apt, "download", "etcd-server", "etcd-client", deadline=600)
        for package in work.glob("*.deb"):
            await output_of("dpkg-deb", "--extract", package, work / "root")
        for name in ("etcd", "etcdctl", "etcdutl"):
            (work / "root/usr/bin" / name).rename(result / name)
        with contextlib.suppress(OSError):  # another poollet was quicker
            publish_dir(result, folder)
