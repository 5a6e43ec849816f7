"""The launcher and the test runner, which every other result relies on. The ranks are shells."""

import os
import signal
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "simulator/launcher"))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from running.cases import run_cases
from running.results import parse_tap

ROOT = Path(__file__).resolve().parents[2]
LAUNCH = "simulator/launcher/launch.py"


def tool(name, *arguments, mode="gpu-per-rank"):
    command = [sys.executable, ROOT / name, *arguments]
    env = {**os.environ, "SPANCL_TEST_MODE": mode}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def launch(script, *options, mode="gpu-per-rank"):
    return tool(LAUNCH, "-n", "2", *options, "sh", "-c", script, mode=mode)


def judge(script, *options):
    """Runs the script as a test of two ranks. `log` writes what a Catch2 program would."""
    script = 'log() { printf "%s\\t%s\\n" "$1" "$2" >> "$SPANCL_TEST_REPORTS/$RANK"; }; ' + script
    done = tool(
        "tools/run_test.py", "--name=t", "--ranks=2", *options, "--", "/bin/sh", "-c", script
    )
    return [(result.name, result.outcome.value, result.reason) for result in parse_tap(done.stdout)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_ranks_get_torchruns_variables():
    done = launch("echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $SPANCL_TEST_MODE")
    assert done.returncode == 0
    assert sorted(done.stdout.splitlines()) == [
        "0 0 2 127.0.0.1 gpu-per-rank",
        "1 1 2 127.0.0.1 gpu-per-rank",
    ]
    assert "a GPU per rank" in done.stderr


def test_each_job_has_its_own_id():
    first, second = (launch("echo $TORCHELASTIC_RUN_ID").stdout.split() for _ in range(2))
    assert first[0] == first[1] != second[0]


def test_ranks_that_share_a_gpu_seem_to_be_on_different_hosts():
    assert len(set(launch("echo $NCCL_HOSTID", mode="shared-gpu").stdout.split())) == 2


def test_the_others_can_report_after_a_rank_fails():
    done = launch("[ $RANK = 0 ] || exit 3; sleep 0.2; echo reported")
    assert (done.returncode, done.stdout) == (1, "reported\n")
    assert "rank 1 exited with status 3" in done.stderr


def test_stopped_ranks_and_their_children_are_ended():
    done = launch("sleep 50 & echo $$ $!; kill -STOP $$", "--timeout=1")
    assert "rank 1 was still running at the time limit" in done.stderr
    assert [is_running(pid) for pid in done.stdout.split()] == [False] * 4


def test_ranks_do_not_outlive_the_launcher():
    command = [sys.executable, ROOT / LAUNCH, "-n", "2", "sh", "-c", "echo $$; exec sleep 50"]
    env = {**os.environ, "SPANCL_TEST_MODE": "gpu-per-rank"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    for number in (signal.SIGTERM, signal.SIGKILL):
        with subprocess.Popen(command, env=env, text=True, **pipes) as launcher:
            assert all(is_running(launcher.stdout.readline().strip()) for _ in range(2))
            launcher.send_signal(number)
            # The output ends only when the ranks, which share it, have gone.
            launcher.communicate(timeout=20)


def test_only_the_named_rank_may_die():
    script = "[ $RANK = 0 ] || kill -KILL $$"
    assert launch(script, "--may-die=1").returncode == 0
    assert "rank 1 was killed by signal 9" in launch("kill -KILL $$", "--may-die=0").stderr


def test_the_program_gets_its_arguments_unchanged():
    words = ["--", "-n", "", "a b", "--timeout=1"]
    for dashes in ([], ["--"]):
        script = "import sys; print(sys.argv[1:])"
        done = tool(LAUNCH, "-n", "1", *dashes, sys.executable, "-c", script, *words)
        assert done.stdout == f"{words}\n"
    assert tool(LAUNCH, "-n", "1", "echo", "--", "x").stdout == "-- x\n"


def test_the_simulator_has_a_gpu_for_each_rank():
    # Any file will do, since a shell starts even if it cannot preload one.
    options = ["--simulator", __file__, "sh", "-c", "echo $SPANCL_SIM_DEVICES"]
    assert tool(LAUNCH, "-n", "9", *options, mode="simulator").stdout == "9\n" * 9


def test_dev_leaves_standard_output_to_the_program():
    script = "from developing import project; project.run('echo', 'building')"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "tools", capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("", "building\n")
    assert tool("dev", "launch", "-n", "2", "echo", "-n", "x").stdout == "xx"


def test_bad_requests_are_explained():
    assert "at least one rank" in tool(LAUNCH, "-n", "0", "true").stderr
    assert "--may-die must name one" in launch("true", "--may-die=2").stderr
    assert "--may-die cannot go with" in launch("true", "--may-die=1", "--mpirun").stderr
    assert "must be positive" in launch("true", "--timeout=0").stderr
    assert "name the program" in tool(LAUNCH, "-n", "2").stderr
    assert "must be one of" in launch("true", mode="gpu").stderr
    missing = tool(LAUNCH, "-n", "2", "./missing")
    assert "cannot start ./missing" in missing.stderr


def test_a_case_fails_if_it_fails_on_any_rank():
    script = "log started a; log passed; log started b; [ $RANK = 0 ] && log passed || log failed"
    assert judge(script) == [("a", "passed", ""), ("b", "failed", "")]


def test_a_skip_keeps_its_reason():
    assert judge("log started a; log skipped 'no GPU'") == [("a", "skipped", "no GPU")]


def test_crashes_and_hangs_are_failures():
    assert judge("log started a; kill -KILL $$") == [("a", "failed", "")]
    assert judge("log started a; sleep 50", "--timeout=1") == [("a", "failed", "")]
    assert judge("log started a; log passed; exit 1") == [("a", "passed", ""), ("t", "failed", "")]


if __name__ == "__main__":
    tests = {name[5:].replace("_", " "): f for name, f in globals().items() if name[:5] == "test_"}
    sys.exit(run_cases(tests))
