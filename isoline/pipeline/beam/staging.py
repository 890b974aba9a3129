"""Rebuild the running Isoline as a wheel, so that remote workers get the same code and library versions."""

import base64
import hashlib
import logging
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, WorkerOptions

import isoline

_WHEEL = "Wheel-Version: 1.0\nGenerator: isoline\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@contextmanager
def shipping_isoline(options: PipelineOptions) -> Iterator[None]:
    """Add the wheel to what Beam stages, unless the options bring Isoline to the workers some other way."""
    setup = options.view_as(SetupOptions)
    packages = setup.extra_packages or []
    has_own = any(Path(package).name.startswith("isoline-") for package in packages)
    if has_own or options.view_as(WorkerOptions).sdk_container_image:
        yield
        return
    # Beam warns that a wheel must suit the workers' platform. This one is pure Python.
    logging.getLogger("apache_beam.runners.portability.stager").addFilter(_is_not_about_our_wheel)
    with tempfile.TemporaryDirectory() as folder:
        setup.extra_packages = [str(build_wheel(Path(folder))), *packages]
        yield


def build_wheel(folder: Path) -> Path:
    """Pack the imported package, which needs no source tree, no build tool and no network."""
    package = Path(isoline.__file__).parent
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    version = metadata.version("isoline")
    requirements = [line for line in metadata.requires("isoline") or [] if ";" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in requirements]
    if find_spec("confluent_kafka"):  # Beam's worker image has Google's clients, but not this one.
        names.append("confluent-kafka")
    headers = ["Metadata-Version: 2.1", "Name: isoline", f"Version: {version}"]
    headers += [f"Requires-Dist: {name}=={metadata.version(name)}" for name in dict.fromkeys(names)]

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


def _is_not_about_our_wheel(record: logging.LogRecord) -> bool:
    return not re.search(r'isoline-[^"]*\.whl".*binary-compatible', record.getMessage())


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
