"""FileCheck tests of single passes. `lit tests/lit` runs them, and so does pytest."""

import os
import sysconfig
import tempfile

import lit.formats

config = globals()["config"]  # lit runs this file with it defined
config.name = "wavec"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".mir", ".test"]
config.test_source_root = os.path.dirname(__file__)
config.output_directory = tempfile.TemporaryDirectory(prefix="wavec-lit-")
config.test_exec_root = config.output_directory.name
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.environment["WAVEC_CACHE"] = os.path.join(config.test_exec_root, "cache")
config.environment |= {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
config.environment["OMP_NUM_THREADS"] = "1"
config.substitutions.append(("FileCheck", "filecheck"))
