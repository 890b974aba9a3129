"""Real servers on loopback: a Kafka broker and Google's Pub/Sub emulator."""

import shutil
import socket
import subprocess
import time
from pathlib import Path

KAFKA_JARS = Path(__file__).parents[2] / ".tools" / "kafka"
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Server:
    """A Java process that is ready once its log says so."""

    def __init__(self, folder, arguments, ready):
        self.log, self.arguments, self.ready = folder / "server.log", arguments, ready

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*JAVA, *self.arguments], stdout=log, stderr=log)
        deadline = time.monotonic() + 180
        while self.ready not in self.log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"the server did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.2)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()


class KafkaBroker(Server):
    """One node in KRaft mode. Its topics survive `kill` and `start`."""

    def __init__(self, folder):
        assert KAFKA_JARS.is_dir(), "run `make test-integration`, which installs Kafka"
        self.address, controller = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": folder / "data",
            "log.cleaner.enable": "false",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }
        config = folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        classpath = ["-cp", f"{KAFKA_JARS}/*"]
        storage = ["kafka.tools.StorageTool", "format", "-t", "aXNvbGluZS10ZXN0cy0wMQ", "-c", config]
        subprocess.run([*JAVA, *classpath, *storage], check=True, capture_output=True)
        super().__init__(folder, [*classpath, "kafka.Kafka", config], "Kafka Server started")


def pubsub_emulator_jar():
    """The jar behind `gcloud beta emulators pubsub`, which is started directly: gcloud itself goes online."""
    gcloud = shutil.which("gcloud")
    return gcloud and next(Path(gcloud).resolve().parents[1].glob("platform/pubsub-emulator/lib/*.jar"), None)


class PubSubEmulator(Server):
    def __init__(self, folder):
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        arguments = ["-jar", pubsub_emulator_jar(), "--host=127.0.0.1", f"--port={port}"]
        super().__init__(folder, arguments, "Server started")
