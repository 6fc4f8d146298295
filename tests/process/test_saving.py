import contextlib
import io
import json
import pickle
import signal
import zipfile

import numpy as np
import pytest

import fastelrl as fe
from fastelrl import storage
from tests.process.children import start_python
from tests.process.kinds import KINDS, assert_identical


@pytest.fixture
def saved(tmp_path):
    KINDS["MBELRL"].after(2).save(tmp_path / "model")
    return tmp_path / "model"


def through_a_file(pupil, folder):
    pupil.save(folder / "model")
    return fe.load(folder / "model")


def through_pickle(pupil, folder):
    return pickle.loads(pickle.dumps(pupil))


def test_everything_that_saves_can_be_loaded_and_is_tested_here():
    public = [getattr(fe, name) for name in fe.__all__]
    saveable = [c for c in public if isinstance(c, type) and issubclass(c, storage.Saveable)]
    assert {kind.__name__ for kind in saveable} - {"Learner"} == set(KINDS)


@pytest.mark.parametrize("copy", [through_a_file, through_pickle])
@pytest.mark.parametrize("name", KINDS)
def test_a_run_broken_at_every_lesson_is_bit_for_bit_the_unbroken_run(name, copy, tmp_path):
    kind = KINDS[name]
    unbroken, broken = kind.make(), copy(kind.make(), tmp_path)
    for lesson in range(14):
        kind.teach(unbroken, lesson)
        kind.teach(broken, lesson)
        broken = copy(broken, tmp_path)
        if lesson % 4 == 1:
            assert_identical(kind.results(broken), kind.results(unbroken))
    assert type(broken).__name__ == name


SAVE_UNDER_A_SIZE_LIMIT = """
import resource, signal, sys
import fastelrl as fe
path, reaction = sys.argv[1:]
learner = fe.load(path)
learner.gamma = 0.1
signal.signal(signal.SIGXFSZ, getattr(signal, reaction))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
learner.save(path)
"""


def test_being_killed_while_saving_leaves_the_earlier_file_whole(saved):
    before = saved.read_bytes()
    child = start_python(SAVE_UNDER_A_SIZE_LIMIT, saved, "SIG_DFL")
    child.communicate()
    assert child.returncode == -signal.SIGXFSZ
    assert saved.read_bytes() == before


def test_a_full_disk_leaves_the_earlier_file_whole_and_nothing_else(saved):
    before = saved.read_bytes()
    _, err = start_python(SAVE_UNDER_A_SIZE_LIMIT, saved, "SIG_IGN").communicate()
    assert "OSError" in err
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_truncated_file_is_refused(saved):
    whole = saved.read_bytes()
    for size in range(0, len(whole), 211):
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            fe.load(saved)


def test_a_damaged_byte_is_refused_or_does_no_harm(saved):
    whole, results = saved.read_bytes(), KINDS["MBELRL"].results
    expected = results(fe.load(saved))
    for position in [*range(0, len(whole), 97), *range(len(whole) - 150, len(whole))]:
        damaged = bytearray(whole)
        damaged[position] ^= 0x41
        saved.write_bytes(damaged)
        with contextlib.suppress(ValueError):
            assert_identical(results(fe.load(saved)), expected)


def test_every_flipped_bit_in_the_header_of_a_long_array_is_refused(tmp_path):
    """The array is longer than one buffered read, which would reach the checksum by itself."""
    storage.write(path := tmp_path / "file", "Table", {"table": np.arange(5000.0)})
    whole = path.read_bytes()
    start = whole.rindex(b"\x93NUMPY")
    for position, bit in np.ndindex(128, 8):
        damaged = bytearray(whole)
        damaged[start + position] ^= 1 << bit
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            storage.read(path)


@pytest.mark.parametrize("name", ["~/model", "~nobody-has-this-name"])
def test_a_tilde_is_the_home_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    KINDS["PooledMLE"].after(1).save(name)
    assert [file.name for file in tmp_path.iterdir()] == [name.removeprefix("~/")]
    assert fe.load(name).tasks == ["north"]


def test_a_class_loads_only_its_own_kind(saved):
    assert type(fe.MBELRL.load(saved)) is type(fe.Learner.load(saved)) is fe.MBELRL
    with pytest.raises(ValueError, match="holds a MBELRL, not a PooledMLE"):
        fe.PooledMLE.load(saved)


def written_by(write, *arguments, **arrays):
    write(buffer := io.BytesIO(), *arguments, **arrays)
    return buffer.getvalue()


def with_header(arrays=(), **header):
    header = {"format": "fastelrl", "version": 1, "kind": "PooledMLE", "state": {}} | header
    encoded = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return written_by(np.savez, header=encoded, **dict(arrays))


def empty_workbook(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header", "<xml/>")


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


PICKLED = np.array([Tripwire()])
FOREIGN = {
    "text": (b"task,state\n", "not a fastelrl file"),
    "pickle": (pickle.dumps(Tripwire()), "not a fastelrl file"),
    "array": (written_by(np.save, np.eye(2)), "not a fastelrl file"),
    "arrays": (written_by(np.savez, x=np.eye(2)), "not a fastelrl file"),
    "zip": (written_by(empty_workbook), "not a fastelrl file"),
    "pickled header": (written_by(np.savez, header=PICKLED), "not a fastelrl file"),
    "pickled array": (with_header({"a": PICKLED}, state={"$array": "a"}), "not a fastelrl file"),
    "other program": (with_header(format="other"), "not a fastelrl file"),
    "newer": (with_header(version=storage.FORMAT_VERSION + 1), "upgrade fastelrl"),
    "unknown kind": (with_header(kind="solve"), "does not know"),
    "state of no kind": (with_header(state=7), "not a fastelrl file"),
    "no state": (with_header(), "not a whole PooledMLE"),
}


@pytest.mark.parametrize("case", FOREIGN)
def test_foreign_and_newer_files_are_refused_and_never_unpickled(case, tmp_path):
    content, message = FOREIGN[case]
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        fe.load(tmp_path / "model")
