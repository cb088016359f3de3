"""Print how much of each scan, and of its labelled anatomy, mask="auto" keeps.

    python benchmarks/automask.py DATA

DATA holds labelled/CASE/{image,labels}.nii.gz.
"""

import sys
from pathlib import Path

import adaslic

if __name__ == "__main__":
    print("| Scan | Image kept | Labelled voxels kept |\n|---|---|---|")
    for case in sorted(Path(sys.argv[1]).glob("labelled/*/")):
        kept = adaslic.segment(case / "image.nii.gz", method="slic", mask="auto").labels > 0
        labelled = adaslic.read(case / "labels.nii.gz").data > 0
        print(f"| {case.name} | {kept.mean():.0%} | {kept[labelled].mean():.2%} |")
