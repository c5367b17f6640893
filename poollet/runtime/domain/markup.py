"""XML is built as a tree, so that a value can never become markup."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

_NAMESPACE = "https://poollet.dev/domain/1"
_QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"
OUR_METADATA = f"{{{_NAMESPACE}}}machine"  # the element in which a domain carries its record
GUEST_AGENT = "org.qemu.guest_agent.0"
ElementTree.register_namespace("poollet", _NAMESPACE)
ElementTree.register_namespace("qemu", _QEMU_NAMESPACE)


def tag(element: str, /, *content: Element | str | None, **attributes: object) -> Element:
    """Content and attributes that are None are left out."""
    node = Element(element, {k: str(v) for k, v in attributes.items() if v is not None})
    for item in content:
        if isinstance(item, str):
            node.text = item
        elif item is not None:
            node.append(item)
    return node


def qemu_arguments(*words: str) -> Element:
    arguments = (tag(f"{{{_QEMU_NAMESPACE}}}arg", value=word) for word in words)
    return tag(f"{{{_QEMU_NAMESPACE}}}commandline", *arguments)


def text_of(element: Element) -> str:
    return ElementTree.tostring(element, encoding="unicode")
