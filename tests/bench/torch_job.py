"""Starts torch.distributed for a benchmark, or says in TAP why it cannot."""

import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

try:
    import torch
    import torch.distributed as dist
except ImportError:
    torch = dist = None

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])


def say(line):
    if RANK == 0:
        print(line, flush=True)


def reason_to_skip():
    if os.environ.get("SPANCL_TEST_MODE") == "simulator":
        return "PyTorch needs a real GPU"
    if torch is None:
        return f"{sys.executable} has no PyTorch"
    if not (torch.cuda.is_available() and dist.is_available() and dist.is_nccl_available()):
        return "this PyTorch cannot use the GPU through NCCL"
    return None


def run(*parts):
    if reason := reason_to_skip():
        say(f"ok - torch.distributed # SKIP {reason}")
        return
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # The TCP store would listen on every interface. The last rank to leave removes this file.
    store = Path(tempfile.gettempdir(), f"spancl-bench-{os.environ['TORCHELASTIC_RUN_ID']}")
    dist.init_process_group(
        "nccl", store.as_uri(), timeout=timedelta(seconds=60), world_size=RANKS, rank=RANK
    )
    say(f"# {RANKS} ranks, {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for part in parts:
        part()
    dist.destroy_process_group()
