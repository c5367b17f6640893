"""From a request to launch a VM to the objects that make it."""
