"""The MachinePool: its registration, its classes and room, and its heartbeat."""
