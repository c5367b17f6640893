"""UEFI variables and a TPM's state as Proxmox stores them, made by the real programs."""

from pathlib import Path

import pytest

from poollet.base.errors import Fatal
from poollet.importing.firmware import firmware_state
from poollet.importing.source import SourceFile, SourceVm
from tests.lab.base import sh


def state_of(**files):
    return firmware_state(SourceVm(name="", cpus=1, memory=1, is_uefi=True, **files))


def test_a_tpms_one_file_becomes_the_folder_that_libvirt_has(folder):
    sh("truncate", "-s4M", folder / "volume")
    never_started = state_of(tpm_state=SourceFile(path=folder / "volume", format="raw"))
    assert never_started.files == {}
    setup = "swtpm_setup", "--tpm2", "--display"
    sh(*setup, f"--tpmstate=file://{folder}/volume", "--pcr-banks=sha384")
    (state,) = state_of(tpm_state=SourceFile(path=folder / "volume", format="raw")).files.values()
    (folder / "tpm2-00.permall").write_bytes(state)
    assert "activated PCR banks sha256" in sh(*setup, f"--tpmstate={folder}", "--reconfigure")


@pytest.mark.parametrize(("template", "is_secure"), [("VARS*.ms", True), ("VARS_4M", False)])
def test_variables_of_any_size_and_padding_fit_our_firmware(folder, template, is_secure):
    # Debian 12 also has those of the 2 MiB firmware, which sort first.
    sh("cp", min(Path("/usr/share/OVMF").glob(f"OVMF_{template}.fd")), folder / "raw")
    sh("truncate", "-s4M", folder / "raw")
    sh("qemu-img", "convert", "-Oqcow2", folder / "raw", folder / "volume")
    state = state_of(variables=SourceFile(path=folder / "volume", format="qcow2"))
    assert state.secure_boot is is_secure
    assert len(state.files["nvram.fd"]) == int(sh("stat", "-Lc%s", state.firmware.variables))
    assert (b"Microsoft" in state.files["nvram.fd"]) is is_secure
    (folder / "raw").write_bytes(b"no variables" * 1000)
    with pytest.raises(Fatal, match="holds no UEFI variables"):
        state_of(variables=SourceFile(path=folder / "raw", format="raw"))
