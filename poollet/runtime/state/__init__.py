"""What the runtime knows: the stored records, the host's capacity, and changes for watchers."""
