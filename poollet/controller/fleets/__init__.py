"""MachineSets and MachineDeployments."""
