"""Whether this host can give what a profile asks for."""

from xml.etree import ElementTree

from poollet.runtime.model.profile import Platform
from poollet.runtime.model.validation import quoted, require


def check_capabilities(platform: Platform, architecture: str, domain_capabilities: str) -> None:
    """Raises `Invalid`, so that a running guest is not restarted into what can't start."""
    able = ElementTree.fromstring(domain_capabilities)
    require(platform.firmware != "BIOS" or architecture == "x86_64", "only x86 hosts have a BIOS")
    if platform.tpm:
        emulator = able.find("devices/tpm/enum[@name='backendModel'][value='emulator']")
        require(emulator is not None, "the host can't emulate a TPM: install swtpm and swtpm-tools")
    if platform.cpu_model:
        usable = cpu_models(domain_capabilities)
        require(
            platform.cpu_model in usable,
            f"the host can't run the CPU model {quoted(platform.cpu_model)}, "
            f"only {', '.join(usable)}",
        )


def cpu_models(domain_capabilities: str) -> list[str]:
    """Those that a guest of this host can have."""
    models = ElementTree.fromstring(domain_capabilities).findall("cpu/mode[@name='custom']/model")
    return sorted(model.text or "" for model in models if model.get("usable") != "no")


def own_cpu(domain_capabilities: str) -> list[str]:
    """The model and features that a guest sees when it has the host's own CPU."""
    parts = ElementTree.fromstring(domain_capabilities).findall("cpu/mode[@name='host-model']/*")
    models = [part.text or "" for part in parts if part.tag == "model"]
    features = [
        ("no " if part.get("policy") == "disable" else "") + part.get("name", "")
        for part in parts
        if part.tag == "feature"
    ]
    return [*models, *sorted(features)]
