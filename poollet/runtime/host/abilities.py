"""Whether this host can give what a profile asks for."""

from xml.etree import ElementTree

from poollet.runtime.model.profile import Platform
from poollet.runtime.model.validation import quoted, require


def check_abilities(platform: Platform, architecture: str, domain_capabilities: str) -> None:
    """Raises `Invalid`, so that a running guest is not restarted into what can't start."""
    able = ElementTree.fromstring(domain_capabilities)
    require(platform.firmware != "BIOS" or architecture == "x86_64", "only x86 hosts have a BIOS")
    if platform.tpm:
        emulator = able.find("devices/tpm/enum[@name='backendModel'][value='emulator']")
        require(emulator is not None, "the host can't emulate a TPM: install swtpm and swtpm-tools")
    if platform.cpu_model:
        models = able.findall("cpu/mode[@name='custom']/model")
        usable = sorted(model.text or "" for model in models if model.get("usable") != "no")
        require(
            platform.cpu_model in usable,
            f"the host can't run the CPU model {quoted(platform.cpu_model)}, "
            f"only {', '.join(usable)}",
        )
