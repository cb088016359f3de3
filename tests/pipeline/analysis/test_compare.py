import numpy as np
import pytest
from phantoms import METHODS, ball, blobs

import adaslic
from adaslic import InputError, compare

IMAGE, TRUTH = blobs((120, 130), noise=12), blobs((120, 130), noise=0) // 90


def test_every_method_runs_at_adaslics_counts():
    table = compare(IMAGE, TRUTH, sizes=[4, 6], mask=ball(IMAGE.shape, (60, 60), 58))
    counts = table.query("sweep == 'size'").pivot(index="r_min", columns="method", values="n_segments")
    assert set(counts) == set(METHODS)
    np.testing.assert_allclose(counts.div(counts["adaslic"], axis=0), 1, atol=0.05)
    assert table.query("sweep == 'r_max'")["size"].tolist() == [12, 24, 36, 48, 60]
    assert table.notna().all(axis=None)


def test_a_baseline_gets_adaslics_filtered_image_and_compactness():
    lead = adaslic.segment(IMAGE, method=adaslic.AdaSLIC(r_min=5), keep_stages=True)
    options = {"method": "dbscan", "window": (0, 255)}
    expected = adaslic.evaluate(adaslic.segment(lead.stages["filtered"], lead.n_segments, **options), TRUTH)
    assert compare(IMAGE, TRUTH, methods="dbscan", sizes=5).ue.item() == expected["ue"]
    named, given = (compare(IMAGE, TRUTH, methods=m, sizes=5) for m in ("slic", adaslic.SLIC(compactness=50)))
    assert named.ue.item() == given.ue.item()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [4, -1]}, "sizes"),
        ({"sizes": []}, "sizes"),
        ({"methods": ["slic", "slic"]}, "once"),
        ({"methods": ["watershed"]}, "watershed"),
        ({"truth": TRUTH * 0}, "only 0"),
        ({"truth": TRUTH / 3}, "whole numbers"),
        ({"truth": TRUTH.T}, "shape"),
    ],
)
def test_a_refusal_leaves_nothing(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        compare(IMAGE, **{"truth": TRUTH, **options}, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
