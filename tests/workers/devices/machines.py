"""Machines that exist only as file trees, and faults that every process of a command starts with."""

import textwrap
from pathlib import Path


class Machine:
    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)

    def file(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def bind(self, device, driver):
        (self.root / device).mkdir(parents=True, exist_ok=True)
        (self.root / device / "driver").symlink_to(f"../../drivers/{driver}")

    def pci(self, ids, pci_class, driver=None, node=None, **files):
        vendor, device = ids.split(":")
        folder = f"sys/bus/pci/devices/{ids}"
        marks = {"vendor": vendor, "device": device, "class": pci_class, "revision": "10"}
        for name, text in ({name: f"0x{mark}\n" for name, mark in marks.items()} | files).items():
            self.file(f"{folder}/{name}", text)
        if driver:
            self.bind(folder, driver)
        if node:
            self.node(node, driver)

    def node(self, path, driver=None):
        self.file(f"dev/{path}")
        if driver and (kind := {"dri": "drm", "accel": "accel"}.get(Path(path).parent.name)):
            self.bind(f"sys/class/{kind}/{Path(path).name}/device", driver)

    def ryzen_ai(self, **changes):
        parts = {"driver": "amdxdna", "node": "accel/accel0", "fw_version": "1.0.0.63"} | changes
        self.pci("1022:17f0", "118000", **parts)

    def variables(self, *faults):
        """With these, a command and its children see this machine, and run that code as they start."""
        program = [
            "from pathlib import Path",
            "from batchline_workers.devices import hardware",
            "import onnxruntime",
            f"hardware.ROOT = Path({str(self.root)!r})",
            *map(textwrap.dedent, faults),
        ]
        folder = self.file("site/sitecustomize.py", "\n".join(program)).parent
        return {
            "PYTHONPATH": str(folder),
            "VK_ICD_FILENAMES": str(folder / "none.json"),
            "XDG_CACHE_HOME": str(self.root / "cache"),
        }


def claims(runtime_name):
    """The build lists a provider, and makes sessions without it, as when its libraries are missing."""
    return f"onnxruntime.get_available_providers = lambda: [{runtime_name!r}, 'CPUExecutionProvider']"
