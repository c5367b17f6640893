"""MachineRestores: `controller` decides each phase, and `machine_edits` changes the Machine."""
