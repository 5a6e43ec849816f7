"""Draws the host benchmark's chart: host_chart.py DATA.json CHART.svg"""

import json
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

data = json.loads(Path(sys.argv[1]).read_text())
# The salt and the metadata make equal figures give equal files.
rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "spancl", "font.size": 10})
figure = Figure(figsize=(7.5, 3.8), layout="constrained")
axes = figure.subplots()
for index, (title, points) in enumerate(data["lines"].items()):
    style = "o--" if index % 2 else "o-"
    axes.plot(list(points), list(points.values()), style, color=f"C{index // 2}", ms=4, label=title)
axes.axhline(1, color="black", linewidth=1, label="the fastest MPI")
axes.set_title(f"Host all_reduce on two ranks, against the fastest of {', '.join(data['peers'])}")
axes.set(xlabel="Size of the buffer", ylabel="Speed-up (higher is better)", ylim=(0, None))
axes.grid(axis="y", alpha=0.3)
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside lower center", ncols=5, frameon=False, columnspacing=1.2)
figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
