import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wavec
from wavec.driver.identity import PACKAGE
from wavec.plans.records.gemm_gpu import SCALED_GEMM
from wavec.workloads.building import build

SERVE = """
import sys, numpy as np, wavec
codes, scales = np.full((40, 512), 0x22, np.uint8), np.full((40, 32), 127, np.uint8)
with wavec.use("emulator", target="gfx950"):
    print(*np.unique(wavec.ops.scaled_matmul(codes, scales, codes, scales)), *sys.modules)
"""


def build_gemm(folder):
    with ThreadPoolExecutor(1) as executor:
        return build(folder, ["gfx950"], ["scaled_gemm"], executor)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def multiply(offset=0):
    codes = np.full(40 * 512 + offset, 0x22, np.uint8)[offset:].reshape(40, 512)
    scales = np.full((40, 32), 127, np.uint8)
    with wavec.use("emulator", target="gfx950"):
        return np.unique(wavec.ops.scaled_matmul(codes, scales, codes, scales)).tolist()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    build_gemm(folder := tmp_path_factory.mktemp("bundle"))
    return folder


@pytest.fixture
def bundle(original, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEC_BUNDLE", str(tmp_path / "bundle"))
    return shutil.copytree(original, tmp_path / "bundle")


def test_the_manifest_covers_every_file(original):
    files = contents(original)
    manifest = json.loads(files.pop("manifest.json"))
    assert manifest["files"] == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert "registries/gfx950/scaled_gemm.csv" in files and "kernels/gemm.py" in manifest["sources"]
    assert manifest["compiler"]["wavec"] == wavec.__version__
    assert not any(bytes(PACKAGE) in data for data in files.values())


def test_another_process_with_an_empty_cache_builds_the_same_bytes(original, tmp_path):
    command = ["build", "--target", "gfx950", "--only", "scaled_gemm", "-j", "1", "-o", "again"]
    environment = os.environ | {"WAVEC_CACHE": str(tmp_path / "cache"), "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-m", "wavec", *command], cwd=tmp_path, env=environment, check=True)
    assert contents(tmp_path / "again") == contents(original)


def test_ops_are_served_without_the_compiler(bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEC_CACHE", str(tmp_path / "cache"))
    result, *modules = subprocess.check_output([sys.executable, "-c", SERVE], text=True).split()
    assert result == "1024.0"
    assert not {"iree", "wavec.lang", "wavec.kernels", "wavec.pipeline", "wavec.machine"} & set(modules)


def test_a_class_that_the_bundle_lacks_is_compiled(bundle):
    assert multiply(offset=1) == [1024]


@pytest.mark.parametrize("pattern", ["gfx950/*.hsaco", "registries/*/*.csv"])
def test_a_file_with_a_wrong_hash_is_refused(bundle, pattern):
    for path in bundle.glob(pattern):
        path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(wavec.LaunchError, match="SHA-256 hash is not the one in manifest"):
        multiply()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2, not 1"),
        ({"programs": 3}, "the manifest is damaged"),
    ],
)
def test_a_foreign_manifest_is_refused(bundle, change, message):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(wavec.LaunchError, match=message):
        multiply()


def test_the_code_of_another_release_is_not_served(bundle, caplog):
    manifest = json.loads((path := bundle / "manifest.json").read_text())
    manifest["sources"]["plans/records/gemm.py"] = "older"
    path.write_text(json.dumps(manifest))
    shutil.rmtree(bundle / "gfx950")
    assert multiply() == multiply(offset=16) == [1024]
    assert caplog.text.count("built by another version of wavec") == 1


def test_a_build_removes_only_what_an_earlier_one_wrote(bundle, original):
    path, old = bundle / "manifest.json", hashlib.sha256(b"old").hexdigest()
    for name in ("old.hsaco", "notes.txt", "../outside"):
        (bundle / name).write_text("old")
    path.write_text(json.dumps({"version": 1, "files": {"old.hsaco": old, "../outside": old}}))
    build_gemm(bundle)
    assert contents(bundle) == contents(original) | {"notes.txt": b"old"}
    assert (bundle.parent / "outside").exists()


def test_a_folder_with_someone_elses_manifest_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "an app", "files": ["a"]}')
    with pytest.raises(wavec.Error, match="is not part of a bundle"):
        build_gemm(tmp_path)
    assert list(contents(tmp_path)) == ["manifest.json"]


def test_a_row_that_does_not_compile_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    row = {**SCALED_GEMM.rows("gfx950")[0].values, "ts_m": 256, "ts_n": 256, "ts_k": 512, "stages": 4}
    SCALED_GEMM.write(path := SCALED_GEMM.path("gfx950", tmp_path), [row])
    monkeypatch.setenv("WAVEC_REGISTRIES", str(tmp_path))
    with pytest.raises(wavec.CompileError, match=f"while building .* from {path}:2"):
        build_gemm(tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()
