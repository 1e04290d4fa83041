import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "toolchain": "qcompile",
    **{
        name: f"qcompile/{name}" for name in ("calib_data", "compiler", "firmware", "quantizer", "rtl", "sim")
    },
}


def test_the_wheel_holds_every_source_and_data_file_under_one_name(tmp_path):
    expected = set()
    for folder, package in PACKAGES.items():
        copy = shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{package}/{path.relative_to(copy)}" for path in copy.rglob("*") if path.is_file()}
        (copy / "__pycache__").mkdir()
        for litter in ("module.pyc", "kernel.nbi", "kernel.nbc"):
            (copy / "__pycache__" / litter).touch()
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert {"qcompile/rtl/board/build.tcl", "qcompile/firmware/pynq/qcompile_pynq.py"} < expected
