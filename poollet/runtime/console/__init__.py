"""A guest's serial port, screen and TCP ports, over Kubernetes' remote command protocol."""
