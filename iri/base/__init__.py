"""What both daemons stand on: the controller loop, tasks, files, options and errors."""
