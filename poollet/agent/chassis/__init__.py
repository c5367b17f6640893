"""Sets the host up for OVN. It is imported only once the cluster has OVN."""
