"""The MachinePool: its registration, its classes and capacity, and its heartbeat."""
