"""Make the dashboard's coastline from `land-110m.json` of the npm package world-atlas 2.0.2.

python scripts/coastline.py land-110m.json > stream_cluster/dashboard/vendor/natural-earth/land.js
"""

import json
import sys
from pathlib import Path

import numpy as np

STEPS_IN_A_DEGREE = 20


def rings(topology):
    """TopoJSON stores arcs as steps on a grid, and a ring as its arcs; ~n is arc n backwards."""
    scale, shift = topology["transform"]["scale"], topology["transform"]["translate"]
    arcs = [np.cumsum(arc, axis=0) * scale + shift for arc in topology["arcs"]]
    for polygon in topology["objects"]["land"]["geometries"][0]["arcs"]:
        for ring in polygon:
            yield np.concatenate([arcs[n] if n >= 0 else arcs[~n][::-1] for n in ring])


def flattened(ring):
    """It runs on across the 180th meridian, and one that goes right round is closed at the pole."""
    ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    if abs(ring[-1, 0] - ring[0, 0]) > 180:
        ring = np.vstack([ring, [ring[-1, 0], -90], [ring[0, 0], -90]])
    return np.round(ring * STEPS_IN_A_DEGREE).astype(int)


def svg_path(points):
    steps = " ".join(f"{x} {y}" for x, y in np.diff(points, axis=0) if x or y)
    return f"M{points[0, 0]} {points[0, 1]}l{steps}z".replace(" -", "-")


if __name__ == "__main__":
    land = "".join(svg_path(flattened(r)) for r in rings(json.loads(Path(sys.argv[1]).read_text())))
    print("// Land at 1:110m from Natural Earth 4.1.0 (public domain), by scripts/coastline.py.")
    print(f'const LAND = {{ stepsInADegree: {STEPS_IN_A_DEGREE}, path: "{land}" }};')
