"""What a VM is asked to be, and the rules for that. Pure: nothing here does I/O."""
