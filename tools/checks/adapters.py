"""The adapters, against the real libraries. PyTorch takes about 1 GB, so they are not in the suite.

With a GPU, and a python3 whose PyTorch can use it, the example also runs on CUDA tensors.
"""

from __future__ import annotations

import functools
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from checks import docs
from checks.consumers import CMAKE
from checks.step import (
    ADAPTERS,
    INCLUDE_DIR,
    NVCC_WARNINGS,
    WARNINGS,
    CheckError,
    Steps,
    Toolchain,
    succeed,
)
from developing import conda, needs
from developing.project import DEPS_DIR, LAUNCHER, ROOT, capture, note, quietly
from launching.jobs import mpirun_command
from launching.modes import Mode, choose_mode, gpu_count, job_variables

EXAMPLE = ROOT / "examples/pytorch"
RMM_WHEELS = ("librmm-cu13==26.10.0", "rapids-logger==0.3.0")
# torchrun's store listens on every interface, so it gets a network of its own.
ISOLATED = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


@dataclass(frozen=True)
class Torch:
    python: str
    root: Path  # It holds include/ATen and lib/libtorch_cpu.so.

    @property
    def environment(self) -> dict[str, str]:
        """conda-forge's build needs the libstdc++ beside it."""
        return {"LDFLAGS": f"-L{self.root}/lib -Wl,-rpath,{self.root}/lib"}


def _cpu_torch() -> Torch:
    prefix = conda.install("pytorch", ["pytorch=*=cpu_generic*"])
    return Torch(str(prefix / "bin/python"), prefix)


def _cuda_torch() -> Torch | None:
    if choose_mode(1) is Mode.SIMULATOR:
        return None
    script = "import torch; assert torch.cuda.is_available(); print(torch.__path__[0])"
    found = capture("python3", "-W", "ignore", "-c", script)
    python = shutil.which("python3")
    return Torch(python, Path(found.stdout.strip())) if python and found.returncode == 0 else None


def _rmm_includes() -> list[str]:
    folder = DEPS_DIR / RMM_WHEELS[0].replace("==", "-")
    if not (folder / "librmm").is_dir():
        python = _cpu_torch().python  # This one is known to have pip.
        quietly(python, "-m", "pip", "install", "--no-deps", "--target", folder, *RMM_WHEELS)
    parts = ("librmm/include", "librmm/include/rapids", "rapids_logger/include")
    return [f"-isystem{folder / part}" for part in parts]


def _torch_tests(tools: Toolchain, torch: Torch, simulator: Path, scratch: Path) -> None:
    project = Path(shutil.copytree(ROOT / "tests/integration/adapters", scratch / "adapters"))
    (project / "subprojects").mkdir()
    (project / "subprojects/spancl").symlink_to(ROOT)
    options = [f"-Dspancl:torch_root={torch.root}", f"-Dspancl:toolkit_root={tools.toolkit.root}"]
    succeed("meson", "setup", *options, "build", cwd=project, env=torch.environment)
    succeed("ninja", "-C", "build", "-j1", cwd=project)
    variables = job_variables(Mode.SIMULATOR, simulator, os.environ)
    rank = ["env", *(f"{name}={value}" for name, value in variables.items())]
    program = [str(project / "build/torch"), "--order=decl", "--rng-seed=1"]
    succeed("timeout", "120", *mpirun_command(2), *rank, *program)


def _example(simulator: Path, scratch: Path) -> None:
    on_gpu = _cuda_torch()
    torch = on_gpu or _cpu_torch()
    build = scratch / "example"
    options = [f"-DCMAKE_PREFIX_PATH={torch.root}", f"-DPython_EXECUTABLE={torch.python}"]
    succeed("cmake", "-GNinja", "-S", EXAMPLE, "-B", build, *options, env=torch.environment)
    succeed("cmake", "--build", build)

    ranks = min(gpu_count(), 3) if on_gpu else 3
    mode = Mode.GPU_PER_RANK if on_gpu else Mode.SIMULATOR
    variables = job_variables(mode, simulator, os.environ)
    variables |= {"PYTHONPATH": str(build), "GLOO_SOCKET_IFNAME": "lo", "SPANCL_TIMEOUT": "60"}
    rank = ["env", *(f"{name}={value}" for name, value in variables.items())]
    rank += [torch.python, str(EXAMPLE / "gather_rows.py")]
    if shutil.which("unshare") and capture(*ISOLATED, "true").returncode == 0:
        start = [*ISOLATED, torch.python, "-m", "torch.distributed.run", "--no-python"]
        start += [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", *rank]
    else:
        note("no network namespace can be made here, so our launcher stands in for torchrun")
        start = [sys.executable, str(LAUNCHER), "-n", str(ranks)]
        start += ["--simulator", str(simulator), *rank, f"file://{scratch}/store"]
    output = succeed("timeout", "240", *start)
    for device in ("cpu", "cuda") if on_gpu else ("cpu",):
        if output.count(f"agrees with torch.distributed on {device}") != ranks:
            raise CheckError(f"all {ranks} ranks should agree on {device}:\n{output}")
    if not on_gpu:
        note("skipped the example's CUDA tensors: they need a GPU and a PyTorch that can use it")


def steps(scratch: Path) -> Steps:
    needs.provide(CMAKE)
    tools = Toolchain()
    simulator = tools.build.simulator()
    try:
        torch = _cpu_torch()
    except conda.InstallError as error:
        sys.exit(f"dev: PyTorch comes from conda-forge, but {error}")
    rmm = _rmm_includes()

    # RMM's wheel also has NVTX, which a small CUDA toolkit lacks.
    libraries = [*tools.optional_includes, f"-isystem{torch.root}/include", rmm[0]]
    includes = [f"-I{INCLUDE_DIR}", *libraries]
    host = [tools.cxx, "-std=c++20", *WARNINGS, "-fsyntax-only", f"-I{INCLUDE_DIR}"]
    step = functools.partial
    found: dict[str, Callable[[], object]] = {
        "libtorch, through Meson": step(_torch_tests, tools, torch, simulator, scratch),
        "the PyTorch example, through CMake": step(_example, simulator, scratch),
        "RMM": step(
            succeed, *host, *rmm, *tools.gpu_includes, ROOT / "tests/integration/adapters/rmm.cpp"
        ),
    }
    for header in sorted(ADAPTERS.glob("*.hpp")):
        source = scratch / f"{header.stem}.cpp"
        source.write_text(f"#include <spancl/adapters/{header.name}>\n")
        nvcc = [*tools.nvcc(*includes), *NVCC_WARNINGS, "-ptx", str(source), "-o", f"{source}.ptx"]
        found[f"host {header.name}"] = step(succeed, *host, *tools.gpu_includes, *libraries, source)
        found[f"nvcc {header.name}"] = step(succeed, *nvcc)
    return {**found, **docs.adapter_steps(tools, libraries, scratch)}
