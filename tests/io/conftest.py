import pytest

import fastelrl as fe
from fastelrl.io import sources


@pytest.fixture(params=[16, sources.CHUNK_CELLS], ids=["tiny chunks", "one chunk"])
def read(request, tmp_path, monkeypatch):
    """Writes text or bytes to a file, and reads that as a log."""
    monkeypatch.setattr(sources, "CHUNK_CELLS", request.param)

    def read(content, name="log.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return fe.read_log(path, **options)

    return read
