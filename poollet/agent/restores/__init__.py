"""This host's part in MachineRestores: it reports between the API and the runtime."""
