"""Takes over the running VMs of IronCore's libvirt-provider."""
