"""NCCL is loaded at run time, or is another than the program was linked with.

Usage: loading.py PROGRAM [WORD...], with the rest of what meson.build makes for it beside PROGRAM.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from harness import Process, expect, free_port, run_tests

FOLDER = Path(sys.argv[1]).resolve().parent
LOADING, LINKED = str(FOLDER / "loading_nccl"), str(FOLDER / "linked_to_old_nccl")
FAKE, HOLLOW = str(FOLDER / "libfake_nccl.so"), str(FOLDER / "libhollow_nccl.so")


def try_files(*paths: str, version: int = 21903) -> list[str]:
    return Process([LOADING, *paths], {"FAKE_NCCL_VERSION": version}).output().splitlines()[1:]


def run_pair(program: str, version: int) -> list[str]:
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    job["SPANCL_SIM_NCCL_VERSION"] = version
    ranks = [Process([program], {**job, "RANK": i, "LOCAL_RANK": i}) for i in range(2)]
    outputs = [rank.output() for rank in ranks]
    for output in outputs:
        expect(output, "sums 2 4")
    return outputs


def has_every_feature(program: str) -> None:
    for output in run_pair(program, 23007):
        if int(output.split()[1]) >= 22800:  # the header's version
            every = "all_to_all register_buffer register_window suspend shrink float8 max_ctas"
            assert output.endswith(f"features: {every} nvls_ctas."), output


def a_program_starts_without_nccl_and_its_first_use_names_the_file() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # The dynamic linker stops at this, whatever the machine has.
        (Path(folder) / "libnccl.so.2").write_text("no library")
        without_simulator = ["env", "-u", "LD_PRELOAD", f"LD_LIBRARY_PATH={folder}", LOADING]
        output = Process(without_simulator, {}).output()
    expect(output, "header", "backend_error: connect of", 'cannot load NCCL from "libnccl.so.2"')


def a_wrong_file_is_named_and_another_may_be_tried() -> None:
    missing, empty, other, hollow, loaded = try_files("/no/such.so", "", "libm.so.6", HOLLOW, FAKE)
    expect(missing, "backend_error: load_nccl at any_nccl.cpp:", '"/no/such.so"', "No such file")
    expect(empty, "argument_error", "the path is empty")
    expect(other, "backend_error", '"libm.so.6": it has no function ncclGetVersion')
    expect(hollow, "backend_error", "it has no function ncclAllReduce")
    assert loaded == "loaded 21903"


def the_version_is_checked() -> None:
    for code, name in ((21805, "2.18.5"), (2804, "2.8.4"), (30000, "3.0")):
        expect(try_files(FAKE, version=code)[0], FAKE, f"version {name}, but spancl needs 2.19")


def only_one_file_can_be_loaded() -> None:
    first, same, other = try_files(FAKE, f"{FOLDER}/./libfake_nccl.so", HOLLOW)
    assert first == same == "loaded 21903"
    expect(other, "argument_error", HOLLOW, f'because "{FAKE}" is in use')


def supports_tells_what_the_loaded_nccl_can_do() -> None:
    for output in run_pair(LOADING, 22203):
        expect(output, "features: register_buffer shrink max_ctas.", "windows need", "is 2.22.3")
    has_every_feature(LOADING)


def functions_that_the_linker_left_out_are_found() -> None:
    has_every_feature(LINKED)


if __name__ == "__main__":
    sys.exit(
        run_tests(
            [
                a_program_starts_without_nccl_and_its_first_use_names_the_file,
                a_wrong_file_is_named_and_another_may_be_tried,
                the_version_is_checked,
                only_one_file_can_be_loaded,
                supports_tells_what_the_loaded_nccl_can_do,
                functions_that_the_linker_left_out_are_found,
            ]
        )
    )
