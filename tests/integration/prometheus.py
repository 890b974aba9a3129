"""Debian's Prometheus and Alertmanager on loopback. Their data survives `kill` and `start`."""

import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from tests.integration.servers import Server, free_port
from tests.watch.helpers import wait_for

PROGRAMS = Path(__file__).parents[2] / ".tools" / "prometheus" / "usr" / "bin"


class _Program(Server):
    def __init__(self, folder, name, config, *flags):
        assert PROGRAMS.is_dir(), "run `make test-integration`, which installs Prometheus"
        self.address, self.log = f"127.0.0.1:{free_port()}", folder / f"{name}.log"
        self.url, config_file = f"http://{self.address}", folder / f"{name}.yml"
        config_file.write_text(yaml.safe_dump(config))
        self.command = [
            PROGRAMS / name,
            f"--config.file={config_file}",
            f"--web.listen-address={self.address}",
        ]
        self.command += flags

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        wait_for(self._is_ready)

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/-/ready").is_success


class PrometheusServer(_Program):
    """Scrapes `target` every second. `history` is OpenMetrics text, which promtool backfills."""

    def __init__(self, folder, target, history):
        data, text = folder / "prometheus-data", folder / "history.txt"
        text.write_text(f"{history}# EOF\n")
        backfill = [PROGRAMS / "promtool", "tsdb", "create-blocks-from", "openmetrics", text, data]
        subprocess.run(backfill, check=True, capture_output=True)
        scrape = {"job_name": "shop", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
        super().__init__(folder, "prometheus", {"scrape_configs": [scrape]}, f"--storage.tsdb.path={data}")


class AlertmanagerServer(_Program):
    """Sends every alert to the webhook at `receiver`. Clustering, which would listen everywhere, is off."""

    def __init__(self, folder, receiver):
        config = {
            "route": {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "pager", "webhook_configs": [{"url": receiver, "send_resolved": True}]}],
        }
        flags = f"--storage.path={folder / 'alertmanager-data'}", "--cluster.listen-address="
        super().__init__(folder, "prometheus-alertmanager", config, *flags)
