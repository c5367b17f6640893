"""PoolDrains: `controller` keeps the list of Machines, and `steps` deals with each."""
