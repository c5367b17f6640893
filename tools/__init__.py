"""What developers run, and no user does."""
