import pytest

from qcompile.quantizer.errors import UserError
from qcompile.sim.programs import cache_folder, missing_packages, require


def test_a_missing_program_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"program bootgen.*sudo apt-get install xilinx-bootgen"):
        require("bootgen")
    assert "xilinx-bootgen" in missing_packages()

    (tmp_path / "bootgen").touch(0o755)
    assert require("bootgen") == tmp_path / "bootgen"
    assert "xilinx-bootgen" not in missing_packages()


def test_the_cache_folder_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.delenv("QCOMPILE_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "qcompile" and cache_folder().is_dir()

    (tmp_path / "file").touch()
    monkeypatch.setenv("QCOMPILE_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(UserError, match="set QCOMPILE_CACHE"):
        cache_folder()
