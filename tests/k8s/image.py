"""image.py ROOT NAME:TAG OUT.tar: the Dockerfile's last stage as an OCI archive, made without an engine.

The rig's oci.py makes an image of one file. This gives that image the real layout and entry point.
"""

import hashlib
import io
import json
import re
import sys
import tarfile
from pathlib import Path

from harness import REPOSITORY, RIGS, Json, output_of


def instruction(name: str) -> list[str]:
    (value,) = re.findall(rf"^{name} (.*)", (REPOSITORY / "Dockerfile").read_text(), re.MULTILINE)
    return list(json.loads(value))


def main(root: str, name: str, out: str) -> None:
    output_of(str(RIGS / "rigs/oci.py"), "/dev/null", name, out)
    with tarfile.open(out) as archive:
        files = {item.name: content.read() for item in archive if (content := archive.extractfile(item))}

    def load(pointer: Json) -> Json:
        return dict(json.loads(files["blobs/" + pointer["digest"].replace(":", "/")]))

    def store(pointer: Json, data: bytes) -> None:
        digest = hashlib.sha256(data).hexdigest()
        files[f"blobs/sha256/{digest}"] = data
        pointer.update(digest=f"sha256:{digest}", size=len(data))

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for path in sorted(Path(root).iterdir()):
            archive.add(path, path.name)
    index = json.loads(files["index.json"])
    manifest = load(index["manifests"][0])
    config = load(manifest["config"])
    store(manifest["layers"][0], layer.getvalue())
    config["rootfs"]["diff_ids"] = [manifest["layers"][0]["digest"]]
    config["config"] = {"Entrypoint": instruction("ENTRYPOINT"), "Cmd": instruction("CMD")}
    store(manifest["config"], json.dumps(config).encode())
    store(index["manifests"][0], json.dumps(manifest).encode())
    files["index.json"] = json.dumps(index).encode()
    with tarfile.open(out, "w") as archive:
        for member, data in files.items():
            header = tarfile.TarInfo(member)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))


if __name__ == "__main__":
    main(*sys.argv[1:])
