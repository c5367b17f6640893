"""A guest's serial port, over Kubernetes' remote command protocol."""
