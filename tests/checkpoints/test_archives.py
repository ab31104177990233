import zipfile

import pytest

from evalkit._util.errors import InputError
from evalkit.checkpoints.safe_io import archives


def test_too_many_members_are_refused_before_they_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 2)  # so that a small archive gets a zip64 end record
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for name in "abcde":
            archive.writestr(name, "")
    monkeypatch.setattr(archives, "MAX_MEMBERS", 4)
    monkeypatch.delattr(zipfile.ZipFile, "_RealGetContents")
    with pytest.raises(InputError, match="has 5 members, past the limit of 4"):
        archives.open_archive(tmp_path / "many.zip", "many.zip")


def test_a_cut_off_zip_does_not_pass_for_one_that_is_stored_in_it(tmp_path):
    with zipfile.ZipFile(inner := tmp_path / "inner.zip", "w") as archive:
        archive.writestr("archive/data.pkl", "weights")
    with zipfile.ZipFile(outer := tmp_path / "outer.zip", "w") as archive:
        archive.write(inner, "policy.pth")
        archive.writestr("data", "x" * 1000)
    outer.write_bytes(outer.read_bytes()[:-500])
    assert zipfile.ZipFile(outer).namelist() == ["archive/data.pkl"]
    with pytest.raises(InputError, match="cut off"):
        archives.open_archive(outer, outer)
