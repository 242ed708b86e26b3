import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.stored import examples, use

SCRIPT = (
    "import json; from tests.stored import *; print(json.dumps({k: use(v).tolist() for k, v in examples().items()}))"
)


def test_the_kernels_give_the_same_as_plain_python_where_every_index_is_checked():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, cwd=Path(__file__).parents[1], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    plain = json.loads(done.stdout)
    for name, obj in examples().items():
        np.testing.assert_allclose(use(obj), plain[name], atol=1e-6, err_msg=name)


def test_a_kernel_is_compiled_again_when_one_that_it_calls_changes(tmp_path):
    header = "from hedgecast.jit import kernel\n"
    (tmp_path / "outer.py").write_text(f"{header}from inner import one\n@kernel\ndef two():\n    return 2 * one()\n")
    for value in (1, 5):
        (tmp_path / "inner.py").write_text(f"{header}@kernel\ndef one():\n    return {value}\n")
        command = [sys.executable, "-B", "-c", "import outer; print(outer.two())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == 2 * value


@pytest.mark.slow
def test_a_forecaster_of_ones_own_leaves_nothing_in_the_cache_that_other_programs_must_import(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    own = "from examples.own_forecaster import BinRates; BinRates().replay([0.5], [1])"
    other = "import hedgecast; hedgecast.FosterHart().replay(y=[1])"
    for program, folder in ((own, Path(__file__).parents[1]), (other, tmp_path)):
        subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, check=True)
