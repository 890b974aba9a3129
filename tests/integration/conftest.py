import pytest

from tests.integration import servers


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with servers.KafkaBroker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="module")
def pubsub(tmp_path_factory):
    if not servers.pubsub_emulator_jar():
        pytest.skip("the Pub/Sub emulator is not installed: gcloud components install pubsub-emulator")
    emulator = servers.PubSubEmulator(tmp_path_factory.mktemp("pubsub"))
    with emulator, pytest.MonkeyPatch.context() as environment:
        # With this set, Google's client looks for no credentials.
        environment.setenv("PUBSUB_EMULATOR_HOST", emulator.address)
        yield emulator
