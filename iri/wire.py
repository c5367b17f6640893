"""How a method of `RuntimeService` maps to gRPC: arguments are a request's fields, in order."""

import re
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor, MethodDescriptor

from iri.v1alpha1 import extension_pb2, machine_pb2

SERVICES = [
    service
    for module in (machine_pb2, extension_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
METHODS = {method.name: method for service in SERVICES for method in service.methods}


def python_name(method: MethodDescriptor) -> str:
    return re.sub("(?<!^)(?=[A-Z])", "_", method.name).lower()


def class_of(message: Descriptor) -> Any:
    return message_factory.GetMessageClass(message)


def pack(message: Descriptor, *values: object) -> Any:
    names = (field.name for field in message.fields)
    return class_of(message)(**dict(zip(names, values, strict=True)))


def unpack(message: Any) -> list[Any]:
    return [getattr(message, field.name) for field in message.DESCRIPTOR.fields]


def reply_for(method: MethodDescriptor, result: object) -> Any:
    """The reply that carries what a Python method has returned."""
    if isinstance(result, class_of(method.output_type)):
        return result
    return pack(method.output_type, *([] if result is None else [result]))


def result_in(reply: Any) -> Any:
    """The reverse of `reply_for`."""
    fields = reply.DESCRIPTOR.fields
    if not fields:
        return None
    if len(fields) > 1 or not reply.DESCRIPTOR.name.endswith("Response"):
        return reply
    (value,) = unpack(reply)
    return list(value) if fields[0].is_repeated else value
