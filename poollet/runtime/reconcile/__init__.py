"""Makes libvirt match the records. Start at `loop`: it observes, has `plan` choose, and acts."""
