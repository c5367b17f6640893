"""`./dev test-debian-13`: `./dev test` in a Debian 13 root, on its Python, libvirt and QEMU."""

import shlex
import subprocess
import sys

from tests.lab.debian import DebianRoot

if __name__ == "__main__":
    root = DebianRoot("tests", "python3", "git").make()
    root.copy_checkout()
    test = shlex.join(["/checkout/dev", "test", *sys.argv[1:]])
    sys.exit(subprocess.call(root.command(test)))
