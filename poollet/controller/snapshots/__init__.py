"""MachineSnapshots: `schedules` makes them, `binder` gives each to a pool, and that takes it."""
