import os

import pytest

from episodes.errors import UserError
from episodes.files import replacing, write_text
from episodes.outputs import claim_output


def claim(path, inputs=()):
    return claim_output(path, lambda file: file.read_text().startswith("ours"), "table", inputs)


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "run/a.csv", "ours")
    return tmp_path / "run/a.csv"


@pytest.mark.parametrize(
    "spelling", ["run/a.csv", "~/run/a.csv", "new/../run/a.csv", "soft", "hard", "to/a.csv"]
)
@pytest.mark.parametrize("given", ["~/run/a.csv", "run", "soft"])
def test_an_input_is_kept_by_any_spelling(earlier, spelling, given):
    os.symlink(earlier, "soft")
    os.symlink("run", "to")
    os.link(earlier, "hard")
    with pytest.raises(UserError, match="would replace the input"):
        claim(spelling, ["absent", given])


def test_new_empty_and_earlier_files_may_be_written(earlier, tmp_path):
    (tmp_path / "empty").touch()
    assert claim("~/run/new/b.csv", ["run"]) == tmp_path / "run/new/b.csv"
    assert claim("empty") == tmp_path / "empty"
    assert claim(earlier) == earlier
    assert os.listdir("run") == ["a.csv"]


@pytest.mark.parametrize("content", [b"theirs", b"\xff"])
def test_other_files_are_kept(earlier, content):
    earlier.write_bytes(content)
    with pytest.raises(UserError, match="not an earlier table"):
        claim(earlier)


@pytest.mark.parametrize(
    ("path", "message"),
    [("run", "a folder"), ("new/", "a folder"), ("run/a.csv/b", "is a file"), ("x" * 300, "Cannot write")],
)
def test_impossible_places_are_refused(earlier, path, message):
    with pytest.raises(UserError, match=message):
        claim(path)


def test_a_link_stays_a_link(earlier):
    os.symlink(earlier, "link.csv")
    write_text(claim("link.csv"), "ours again")
    assert (os.path.islink("link.csv"), earlier.read_text()) == (True, "ours again")


def test_leftovers_go_but_a_write_in_progress_stays(earlier):
    for name in (".unfinished-0123abcd-a.csv", ".unfinished-novel"):
        earlier.with_name(name).touch()
    with replacing(earlier) as temporary:
        temporary.write_text("ours, later")
        claim(earlier)
    assert (sorted(os.listdir("run")), earlier.read_text()) == ([".unfinished-novel", "a.csv"], "ours, later")
