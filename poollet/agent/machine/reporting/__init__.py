"""From a VM's state, and the agent's problems, to a Machine's status and events."""
