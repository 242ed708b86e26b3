"""Make small faults in the code that matters most, and list those that the tests miss. Run it with `make mutate`.

Cosmic Ray makes the faults, in a copy of the repository. There are thousands, so a random sample is tried.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cosmic_ray.ast import ast_nodes, get_ast_from_path
from cosmic_ray.mutating import use_mutation
from cosmic_ray.plugins import get_operator, operator_names

ROOT = Path(__file__).parents[1]
STREAM = "tests/online/test_stream.py"
CONTRACT = "tests/online/test_contract.py"
CLAIMS = ["tests/online/test_claims.py", "tests/online/test_promises.py"]
BACKTESTS = [
    "tests/decide/test_backtests.py",
    "tests/decide",
    "tests/online/test_backtest.py",
    "tests/cli/test_decision_commands.py",
]
# Each file, or pattern of files, and the tests that should notice a fault in it.
TESTS_OF = {
    "stream/settling.py": [STREAM, CONTRACT],
    "stream/driver.py": [STREAM, CONTRACT],
    "online/kernels/recalibrator.py": [STREAM, "tests/online/test_recalibrator.py"],
    "online/kernels/claims.py": CLAIMS,
    "online/kernels/guard.py": [*CLAIMS, "tests/online/test_recalibrator.py"],
    "online/kernels/multiclass_guard.py": [*CLAIMS, "tests/online/test_multiclass.py", "tests/online/test_no_harm.py"],
    "online/kernels/numbers.py": ["tests/online/test_features.py"],
    "online/claims.py": CLAIMS,
    "online/promises.py": ["tests/online/test_promises.py"],
    "online/kernels/gates.py": ["tests/online/test_no_harm.py"],
    "online/kernels/context.py": ["tests/online/test_context.py"],
    "online/kernels/pacing.py": ["tests/online/test_capacity.py"],
    "online/kernels/multiclass.py": ["tests/online/test_multiclass.py"],
    "theory/kernels/hedging.py": ["tests/online/test_hedging.py"],
    "theory/kernels/tree.py": ["tests/online/test_multiclass.py"],
    "theory/kernels/simplex.py": ["tests/online/test_multiclass.py"],
    "online/recalibration.py": [STREAM, "tests/online/test_recalibrator.py", "tests/test_saving.py"],
    "calibrate/folds.py": ["tests/calibrate/test_folds.py", "tests/decide/test_compare.py"],
    "decide/**/*backtesting.py": BACKTESTS,
    "backtesting/runner.py": BACKTESTS,
    "decide/rent_or_buy/judging.py": BACKTESTS,
    "decide/triage/replaying.py": BACKTESTS,
    "online/backtesting.py": BACKTESTS,
    "online/savings.py": BACKTESTS,
    "decide/rent_or_buy/guarantees.py": ["tests/decide/test_rent_or_buy.py"],
    "measure/*.py": ["tests/measure", "src/hedgecast/measure", "tests/cli/test_conclusions.py"],
    "ledger/*.py": ["tests/ledger", "tests/cli/test_ledger_commands.py", "tests/test_saving.py"],
}
# Swaps such as + for << fail at once, and teach nothing.
PLAUSIBLE = (
    "_Add_Sub",
    "_Sub_Add",
    "_Mul_Div",
    "_Div_Mul",
    "_Lt_LtE",
    "_LtE_Lt",
    "_Gt_GtE",
    "_GtE_Gt",
    "AddNot",
    "AndWithOr",
    "OrWithAnd",
    "TrueWithFalse",
    "FalseWithTrue",
)
PATIENCE_SECONDS = 300


def faults_in(file):
    """The file, with each operator and the number of each place at which it applies."""
    nodes = list(ast_nodes(get_ast_from_path(file)))
    lines = file.read_text(encoding="utf-8").splitlines()
    for name in operator_names():
        if any(part in name for part in PLAUSIBLE) and not get_operator(name).arguments():
            operator = get_operator(name)()
            starts = [start for node in nodes for start, _ in operator.mutation_positions(node)]
            yield from ((file, operator, place) for place, (line, _) in enumerate(starts) if is_logic(lines[line - 1]))


def is_logic(line):
    """A decorator's options, and the star in a signature, change no result."""
    return not line.strip().startswith(("@", "*,", "def ")) and ", *, " not in line


def tests_pass(copy, tests):
    command = [sys.executable, "-m", "pytest", "-x", "-q", "-m", "not postgres and not slow and not site", *tests]
    environment = os.environ | {"PYTHONPATH": str(copy / "src"), "PYTHONDONTWRITEBYTECODE": "1"}
    try:
        return (
            subprocess.run(command, cwd=copy, env=environment, capture_output=True, timeout=PATIENCE_SECONDS).returncode
            == 0
        )
    except subprocess.TimeoutExpired:
        return False


def main(sample, only):
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(ROOT, Path(scratch) / "copy", ignore=shutil.ignore_patterns(".*", "__pycache__")))
        for name in only or TESTS_OF:
            files = sorted((copy / "src" / "hedgecast").glob(name))
            if not tests_pass(copy, TESTS_OF[name]):
                sys.exit(f"the tests of {name} fail without any fault")
            faults = [fault for file in files for fault in faults_in(file)]
            tried = random.Random(0).sample(faults, min(sample, len(faults)))
            missed = 0
            for file, operator, place in tried:
                with use_mutation(file, operator, place) as (original, mutated):
                    if tests_pass(copy, TESTS_OF[name]):
                        missed += 1
                        pairs = enumerate(zip(original.splitlines(), mutated.splitlines(), strict=False), 1)
                        changes = (f"  {file.name}:{line}: {new.strip()}" for line, (old, new) in pairs if old != new)
                        print(*changes, flush=True)
            print(f"{name}: the tests caught {len(tried) - missed} of {len(tried)} faults", flush=True)


if __name__ == "__main__":
    main(int(os.environ.get("SAMPLE", "20")), sys.argv[1:])
