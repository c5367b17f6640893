"""This host's MachineSnapshots: it passes news between the API and the runtime."""
