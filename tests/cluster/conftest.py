import pytest

pytest.register_assert_rewrite("rig")

from rig import BINARY, NATS_SERVER, Rig  # noqa: E402


@pytest.fixture
def rig(tmp_path):
    assert BINARY.is_file(), f"{BINARY} is missing: run `cargo build`, or set REGIE_BIN"
    assert NATS_SERVER, "nats-server is not on PATH"
    rig = Rig(tmp_path)
    try:
        rig.start_model()
        rig.job()
        yield rig
    finally:
        rig.close()
