"""How we come by a connection to the API: kubeconfigs, certificates, and joining a cluster."""
