"""This host's MachineSnapshots: it passes status between the API and the runtime."""
