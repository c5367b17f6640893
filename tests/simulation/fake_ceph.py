"""RBD images and their snapshots in memory, in the place of Ceph's programs."""

import json

from poollet.base.errors import Transient

SIZE = 4096


class FakeCeph:
    """An image's content is a dict of blocks, as a layer's is."""

    def __init__(self, world, names):
        self._world, self._effect = world, world.effect
        self._notes = {f"pool/{name}": {} for name in names}
        self.images = {f"pool/{name}": {} for name in names}
        self.snapshots = {name: {} for name in self.images}

    def rbd(self, command):
        """Gives None for what is no command of rbd."""
        image, _, snapshot = command[-1].partition("@")
        match command[:2]:
            case "snap", "list":
                return json.dumps([{"name": name, "size": SIZE} for name in self.snapshots[image]])
            case "status", _:
                path = f"devices/disk/source[@name='{image}']"
                users = [each for each in self._world.running() if each.live.find(path) is not None]
                return json.dumps({"watchers": [{"address": image} for _ in users]})
            case "image-meta", "list":
                return json.dumps(self._notes[image])
            case "image-meta", "set":
                self._effect("rbd image-meta set")
                self._notes[command[2]][command[3]] = command[4]
                return ""
            case "image-meta", "remove":
                self._effect("rbd image-meta remove")
                del self._notes[command[2]][command[3]]
                return ""
            case "diff", _:
                raise Transient("rbd: layers of an image are left to the tests with real Ceph")
            case "info", _:
                return json.dumps({"size": SIZE})
            case "snap", action:
                self._effect(f"rbd snap {action}")
                if (action == "create") == (snapshot in self.snapshots[image]):
                    raise Transient(f"rbd: snap {action} of {command[-1]} has failed")
                if action == "create":
                    self.snapshots[image][snapshot] = self.images[image]
                elif action == "rollback":
                    self.images[image] = self.snapshots[image][snapshot]
                else:
                    del self.snapshots[image][snapshot]
                return ""
        return None

    def fill(self, name_for_qemu, content):
        self._effect("fill an image")
        rbd = json.loads(name_for_qemu.removeprefix("json:"))["file"]
        self.images[f"{rbd['pool']}/{rbd['image']}"] = content
