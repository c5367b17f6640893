"""etcd and Kubernetes on our own host, for those who have no cluster."""
