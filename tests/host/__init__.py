"""`./dev host-test`: poollet as installed on a Debian 13 host with KVM, which is itself a VM."""
