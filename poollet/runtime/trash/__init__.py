"""What deleted VMs have left on the host, until they are undeleted or their time is up."""
