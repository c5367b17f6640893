"""What the runtime knows: the stored records, the host's room, and news for watchers."""
