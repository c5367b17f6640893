"""From a Machine to calls on the runtime, and back to its status. Start at `reconciler`."""
