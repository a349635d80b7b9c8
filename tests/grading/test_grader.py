import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from unsettled.api import grading
from unsettled.config import configure
from unsettled.errors import InputError
from unsettled.grading import child, equivalence, grader
from unsettled.grading.grader import Outcome, grade, self_check, version

SYMBOLIC = ("55", r"\sum_{k=1}^{10}k")
ENDLESS = ("1", r"\prod_{k=1}^{10^{7}}(k^k+1)")
IMPORTS = "from unsettled.grading.grader import *"


def python(code, **options):
    command = [sys.executable, "-P", "-c", f"{IMPORTS}\n{code}"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def child_process():
    grade([SYMBOLIC], 10)
    return psutil.Process(child._child.process.pid)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_version_names_the_libraries_and_fits_a_file_name():
    assert re.fullmatch(r"r\d+_sympy-[\w.]+_math-verify-[\w.]+_latex2sympy2-extended-[\w.]+", version())


def test_outcomes_keep_their_order_and_each_pair_is_judged_once(monkeypatch):
    seen, equal = [], equivalence.equal
    monkeypatch.setattr(equivalence, "equal", lambda *arguments: seen.append(arguments) or equal(*arguments))
    assert grade([("1", "2"), ("2", "2.0"), ("1", "2")], 1) == ["unequal", "equal", "unequal"]
    assert len(seen) == 2


def test_threads_get_their_own_verdicts_and_the_child_outlives_them():
    child.stop()
    pairs = [(str(n), rf"\gcd({n},12)") for n in range(1, 13)] + [("2", "2")]
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda pair: grade([pair], 10)[0], pairs))
    assert outcomes == ["equal" if 12 % int(reference) == 0 else "unequal" for reference, _ in pairs]
    started = child._child.process.pid
    assert child_process().pid == started


def test_a_timeout_is_its_own_outcome_and_spoils_nothing():
    assert grade([ENDLESS], 0.3) == [Outcome.timeout]
    assert grade([SYMBOLIC], 10) == [Outcome.equal]


def test_the_limit_counts_cpu_time_only():
    process = child_process()
    process.suspend()
    with ThreadPoolExecutor(1) as pool:
        outcomes = pool.submit(grade, [SYMBOLIC], 0.3)
        time.sleep(0.5)
        process.resume()
    assert outcomes.result() == [Outcome.equal]


def test_a_child_killed_from_outside_is_replaced():
    child_process().kill()
    assert grade([SYMBOLIC], 10) == [Outcome.equal]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_the_child_has_a_memory_cap():
    assert child_process().rlimit(psutil.RLIMIT_AS)[0] == child.MEMORY_LIMIT_BYTES


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a busy child ends at its time limit")
def test_a_busy_child_dies_with_its_parent():
    code = f"{IMPORTS}\ngrade([{SYMBOLIC!r}], 10); print(flush=True); grade([{ENDLESS!r}], 600)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        idle = worker.cpu_times().user
        wait_until(lambda: worker.cpu_times().user > idle + 0.1)
        parent.send_signal(signal.SIGKILL)

    def ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(ended)


def test_the_launch_folder_is_ignored_and_sympy_stays_in_the_child(tmp_path):
    for name in ("sympy", "math_verify", "latex2sympy2_extended"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the launch folder')")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}.", "PYTHONHASHSEED": "7"}
    code = f"self_check(); import sys; print(*grade([{SYMBOLIC!r}], 10), 'sympy' in sys.modules)"
    result = python(code, cwd=tmp_path, env=environment)
    assert (result.stdout, result.stderr) == ("equal False\n", "")


def test_a_missing_parser_stops_the_run(tmp_path):
    (tmp_path / "latex2sympy2_extended.py").write_text("raise ImportError('no ANTLR runtime')")
    result = python("self_check()", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert re.search("InputError: .*did not load.*no ANTLR runtime.*Reinstall", result.stderr)


def test_a_misjudged_pair_fails_the_self_check(monkeypatch):
    monkeypatch.setattr(equivalence, "equal", lambda *_: True)
    with pytest.raises(InputError, match="13536 against 13535 gave 'equal'"):
        grader.self_check()


def test_model_text_is_not_run_as_python(tmp_path):
    witness = tmp_path / "ran"
    call = f"open('{witness}','w')"
    answers = [call, rf"\sum_{{k=1}}^{{2}}\text{{{call}}}", rf"\gcd(2,{call})"]
    assert grade([("2", answer) for answer in answers], 10) == [Outcome.unequal] * 3
    guarded = "from unsettled.grading import symbolic; symbolic.forbid_python(); import sympy"
    assert "Invalid literal" in python(f"{guarded}; sympy.sympify({call!r})").stderr
    assert not witness.exists()


@pytest.mark.parametrize("timeout_s", [0, -1, float("nan"), float("inf")])
def test_a_limit_that_would_never_fire_is_refused(timeout_s):
    with pytest.raises(InputError, match=r"grading\.timeout_s"):
        grade([("1", "1")], timeout_s)


def test_self_check_passes():
    assert self_check() is None


def test_the_example_file(tmp_path):
    config = configure(f"storage.root={tmp_path}")
    table = grading.grade(config, Path(__file__).parents[2] / "examples" / "pairs.csv")
    assert table["equal"].to_pylist() == [True, True, True, False, True, False, True, False, True, False]
