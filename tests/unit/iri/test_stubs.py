import inspect
import sys

import pytest

from iri import wire
from iri.client import GrpcRuntime
from iri.v1alpha1 import machine_pb2
from poollet.runtime.libvirt_runtime import LibvirtRuntime
from tests.lab.base import ROOT, sh


def test_the_stubs_are_fresh(tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    sources = [path.relative_to(ROOT) for path in ROOT.glob("proto/**/*.proto")]
    sh(sys.executable, "-m", "grpc_tools.protoc", "-Iproto", *outputs, *sources, cwd=ROOT)

    def stubs(root):
        return {path.name: path.read_text() for path in root.glob("iri/v1alpha1/*_pb2*")}

    assert stubs(tmp_path) == stubs(ROOT), "run ./dev stubs"


def test_iri_has_its_fourteen_calls():
    service = machine_pb2.DESCRIPTOR.services_by_name["MachineRuntime"]
    assert (service.full_name, len(service.methods)) == ("machine.v1alpha1.MachineRuntime", 14)


@pytest.mark.parametrize("name", wire.METHODS)
@pytest.mark.parametrize("side", [GrpcRuntime, LibvirtRuntime])
def test_each_call_is_a_method_that_takes_its_requests_fields(side, name):
    method = wire.METHODS[name]
    taken = inspect.signature(getattr(side, wire.python_name(method))).parameters
    has_filter = name in ("Version", "ListMachines", "ListEvents")
    assert has_filter or len(taken) - 1 == len(method.input_type.fields)
    assert side is GrpcRuntime or wire.python_name(method) in vars(side)
