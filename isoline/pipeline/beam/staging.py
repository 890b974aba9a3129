"""Pack the running Isoline for Beam's `--extra_package`, so that remote workers get the same code."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, WorkerOptions

import isoline


@contextmanager
def shipping_isoline(options: PipelineOptions) -> Iterator[None]:
    """Add the package to what Beam stages, unless the options bring Isoline to the workers another way."""
    setup = options.view_as(SetupOptions)
    packages = setup.extra_packages or []
    has_own = any(Path(package).name.startswith("isoline-") for package in packages)
    with tempfile.TemporaryDirectory() as folder:
        if not (has_own or options.view_as(WorkerOptions).sdk_container_image):
            setup.extra_packages = [source_archive(Path(folder)), *packages]
        yield


def source_archive(folder: Path) -> str:
    """The imported package as a project that pip can install, with its libraries' versions pinned."""
    version = metadata.version("isoline")
    names = [re.split(r"[^\w.-]", line)[0] for line in metadata.requires("isoline") or [] if ";" not in line]
    if find_spec("confluent_kafka"):  # Beam's worker image has Google's clients, but not this one.
        names.append("confluent-kafka")
    project = folder / f"isoline-{version}"
    shutil.copytree(isoline.__path__[0], project / "isoline", ignore=shutil.ignore_patterns("__pycache__"))
    (project / "pyproject.toml").write_text(
        f"[project]\nname = 'isoline'\nversion = '{version}'\n"
        f"dependencies = {[f'{name}=={metadata.version(name)}' for name in dict.fromkeys(names)]}\n"
        "[tool.setuptools.package-data]\nisoline = ['**/*']\n"
    )
    return shutil.make_archive(str(project), "gztar", folder, project.name)
