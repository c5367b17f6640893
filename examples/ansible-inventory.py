#!/usr/bin/env python3
"""An Ansible inventory of the running Machines, in a group for each namespace and each pool.

    ansible -i examples/ansible-inventory.py all -m ping

It logs in as `poollet ssh` does, by way of each guest's host.
"""

import json
import re
import subprocess

machines = json.loads(subprocess.check_output(["poollet", "list", "-o", "json"]))
hosts, groups = {}, {}
for machine in machines:
    if machine["state"] != "Running":
        continue
    name, namespace = machine["name"], machine["namespace"]
    host = name if namespace == "default" else f"{name}.{namespace}"
    # Ansible would run a template in it, and whoever may edit the Machine can write one.
    user = machine["sshUser"] if re.fullmatch(r"\w[-\w.@]*", machine["sshUser"]) else "root"
    hosts[host] = {
        "ansible_user": user,
        "ansible_ssh_common_args": f"-o 'ProxyCommand=poollet tunnel {namespace}/{name} 22' "
        f"-o HostKeyAlias=poollet-{machine['uid']} -o StrictHostKeyChecking=accept-new",
    }
    for group in (f"namespace_{namespace}", f"pool_{machine['pool']}"):
        groups.setdefault(re.sub(r"\W", "_", group), []).append(host)
print(json.dumps(groups | {"_meta": {"hostvars": hosts}}))
