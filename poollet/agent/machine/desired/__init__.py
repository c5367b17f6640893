"""From a Machine, and the objects that it names, to the VM that it asks for."""
