"""What goes on inside guests: whether they are ready, their addresses, and their ports."""
