"""Rebuild the running Isoline as a wheel, so that remote workers get the same code and library versions."""

import base64
import hashlib
import re
import zipfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import isoline

_WHEEL = "Wheel-Version: 1.0\nGenerator: isoline\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(folder: Path, also_requires: Iterable[str] = ()) -> Path:
    """Pack the imported package, which needs no source tree, no build tool and no network."""
    package = Path(isoline.__file__).parent
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    version = metadata.version("isoline")
    requirements = [line for line in metadata.requires("isoline") or [] if ";" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in [*requirements, *also_requires]]
    headers = ["Metadata-Version: 2.1", "Name: isoline", f"Version: {version}"]
    headers += [f"Requires-Dist: {name}=={metadata.version(name)}" for name in names]

    info = f"isoline-{version}.dist-info"
    files[f"{info}/METADATA"] = "\n".join([*headers, ""]).encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()

    wheel = folder / f"isoline-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
