"""Single files from a snapshot and a backup, by the commands and in the web console."""

import json
import tarfile

import pytest

from tests.lab.browser import Tab, chromium, served
from tests.lab.guestfs import disks_with_files, kernel_for_libguestfs
from tests.lab.keepers import backup_target

SITES = 1
ODD_NAME = "<b>ü & \x1b[1m"


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_files_come_from_ext4_on_lvm_from_xfs_and_from_ntfs(cloud, folder):
    api, operator, (site,) = cloud.api, cloud.operator, cloud.sites
    site.environment |= (kernel := kernel_for_libguestfs(folder))
    site.restart()
    system, data, windows = disks_with_files(folder, kernel)
    volumes = []
    for disk in (system, data):
        assert site.cli("image", "import", disk.stem, disk).returncode == 0
        volumes.append({"name": disk.stem, "localDisk": {"image": disk.stem}})
    volumes.append(cloud.ceph.volume(api, "windows", 320))
    cloud.ceph.run("rbd", "rm", image := cloud.ceph.last_image)
    cloud.ceph.run("rbd", "import", "--image-feature=layering", windows, image)
    cloud.machine("web", site, volumes, image=None, power="Off")
    api.await_state("web", "Shutdown")
    (share := folder / "share").mkdir()
    backup_target(api, "shelf", share)
    operator("snapshot", "create", "web", "monday", "--to=shelf")

    for number, source in enumerate(("--from=shelf", "--snapshot=monday")):
        (into := folder / str(number)).mkdir()

        def names(path, source=source):
            listed = json.loads(operator("file", "list", "web", path, source, "-ojson"))
            return [each["name"] for each in listed]

        assert names("/data") == [ODD_NAME]
        assert names("/etc/empty") == []
        assert sorted(names("/dev")) == ["sdb1", "sdc1", "system-root"]
        assert "\x1b" not in operator("file", "list", "web", "/data", source)
        for path in ("/etc/link", f"/data/{ODD_NAME}", "/dev/sdc1/letter.txt", "/etc"):
            operator("file", "get", "web", path, into, source)
        texts = [(into / name).read_text() for name in ("link", ODD_NAME, "letter.txt")]
        assert texts == ["13.0\n", "on XFS", "on NTFS"]
        with tarfile.open(into / "etc.tar") as archive:
            assert archive.extractfile("./debian_version").read() == b"13.0\n"
        assert "exists" in operator.refused("file", "get", "web", "/etc/link", into, source)
        assert "there is no /nothing" in operator.refused("file", "list", "web", "/nothing", source)

    with chromium() as browser, served(operator) as (_, url):
        tab = Tab(browser, url)
        tab.sees("Needs attention")
        tab.go("machines/default/web/snapshots")
        tab.page.get_by_role("link", name="Files of snapshot monday").click()
        tab.page.get_by_role("link", name="data").click()
        tab.sees("<b>ü &")
        tab.check()
        with tab.page.expect_download() as download:
            tab.page.get_by_role("button", name="Download").click()
        assert download.value.path().read_text() == "on XFS"
