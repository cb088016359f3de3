"""Each method's settings. Intensities are on the 0..255 scale, and lengths in the spacing's units."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from adaslic.errors import InputError
from adaslic.pipeline.checks import check_count, check_positive


@dataclass(frozen=True)
class Diffusion:
    """Perona-Malik anisotropic diffusion, which smooths noise and keeps edges.

    Parameters
    ----------
    steps : int
        More steps smooth more. 0 leaves the image as it is.
    conductance : float, optional
        Differences between neighbours well below this are smoothed, and those well above it are kept.
        By default it follows the image's noise.

    Examples
    --------
    >>> AdaSLIC(diffusion=Diffusion(steps=10)).diffusion.steps
    10
    """

    steps: int = 5
    conductance: float | None = None

    def __post_init__(self) -> None:
        check_count("steps", self.steps, least=0, most=1000)
        check_positive("conductance", self.conductance, optional=True)


@dataclass(frozen=True)
class Canny:
    """Canny's edge detector.

    Parameters
    ----------
    sigma : float
        The Gaussian's width, in voxels of the finest axis.
    low, high : float, optional
        Hysteresis thresholds, in intensity levels per such voxel. By default 40% of the gradient's ridges
        are above `high`, and `low` is half of it. Higher thresholds give fewer edges.

    Examples
    --------
    >>> AdaSLIC(canny=Canny(sigma=2, low=3, high=8)).canny.high
    8
    """

    sigma: float = 1.0
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        check_positive("sigma", self.sigma, or_zero=True)
        check_positive("low", self.low, optional=True)
        check_positive("high", self.high, optional=True)
        if self.sigma > 32:
            raise InputError(f"sigma is in voxels, and can be 32 at most; got {self.sigma}.")
        if self.low and self.high and self.low > self.high:
            raise InputError(f"Canny's low threshold, {self.low}, is above its high one, {self.high}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of every method's settings."""

    name: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class Clustering(Settings):
    """What the methods built on SLIC's clustering share."""

    compactness: float = 20.0
    iterations: int = 10
    subsample: bool = True

    def __post_init__(self) -> None:
        check_positive("compactness", self.compactness)
        check_count("iterations", self.iterations, least=0)


@dataclass(frozen=True, kw_only=True)
class SLIC(Clustering):
    """Simple linear iterative clustering (Achanta et al., 2012): supervoxels of one size, from a grid.

    Parameters
    ----------
    compactness : float
        The paper's m. Lower values follow intensity more closely, and higher ones give more regular shapes.
    iterations : int
        How many times the centres move.
    subsample : bool
        Move the centres using a subsample of the voxels, which is several times faster. The last assignment
        always uses every voxel.
    seeds : (n, ndim) array, optional
        Voxel indices to start from, in place of the grid. Those outside the mask are left out.

    Examples
    --------
    >>> SLIC(compactness=40, seeds=[(4, 4), (12, 12)]).seeds
    ((4, 4), (12, 12))
    """

    name: ClassVar[str] = "slic"
    seeds: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seeds is not None:
            seeds = np.array(self.seeds, object)
            numbers = all(isinstance(n, int | float | np.number) and np.isfinite(n) for n in seeds.flat)
            if seeds.ndim != 2 or not seeds.size or not numbers:
                raise InputError("seeds must be a table of voxel indices, with a row for each seed.")
            rows = np.rint(seeds.astype(float)).astype(int).tolist()
            object.__setattr__(self, "seeds", tuple(map(tuple, rows)))


@dataclass(frozen=True, kw_only=True)
class AdaSLIC(Clustering):
    """Adaptive SLIC (Amami et al., 2019): small supervoxels near edges, and large ones far from them.

    Parameters
    ----------
    r_min : float, optional
        The Poisson-disk radius at distance `d_rmin` from an edge. It sets the count, so it takes the place
        of `n_segments` and `size`. Without it, it is found to suit them.
    r_max : float, optional
        The radius farthest from any edge. By default, 0.8 of that distance.
    d_rmin : float, optional
        About the size of the smallest detail to represent. By default, half of `r_min`.
    levels : int
        How many ranges of radius are sampled in turn, from small to large.
    max_tries : int
        Darts thrown into each cell.
    max_distance : float, "auto" or None
        A cap on the distance map, which bounds both the largest supervoxel and the overlap between blocks.
        "auto" is 4 mean sides. None gives the paper's uncapped map, and each task then reads all edges.
    diffusion : Diffusion
    canny : Canny
    compactness, iterations, subsample
        As for `SLIC`. With `subsample`, darts too land only on a subsample of the voxels.

    Examples
    --------
    >>> AdaSLIC(r_min=7, r_max=55).compactness
    50.0
    """

    name: ClassVar[str] = "adaslic"
    compactness: float = 50.0
    r_min: float | None = None
    r_max: float | None = None
    d_rmin: float | None = None
    levels: int = 3
    max_tries: int = 5
    max_distance: float | Literal["auto"] | None = "auto"
    diffusion: Diffusion = Diffusion()
    canny: Canny = Canny()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("r_min", self.r_min, optional=True)
        check_positive("r_max", self.r_max, optional=True)
        check_positive("d_rmin", self.d_rmin, optional=True, or_zero=True)
        check_count("levels", self.levels, most=100)
        check_count("max_tries", self.max_tries, most=100)
        if self.max_distance != "auto":
            check_positive("max_distance", self.max_distance, optional=True)
        if self.r_min and self.r_max and self.r_min > self.r_max:
            raise InputError(f"r_min, {self.r_min}, is above r_max, {self.r_max}.")
        if not isinstance(self.diffusion, Diffusion) or not isinstance(self.canny, Canny):
            raise InputError("diffusion and canny must be adaslic.Diffusion and adaslic.Canny objects.")


@dataclass(frozen=True, kw_only=True)
class Refined(Settings):
    """The default method: oversegment, merge down to the count, and refine the boundaries voxel by voxel.

    Parameters
    ----------
    compactness : float
        Lower values follow intensity more closely, and higher ones give more regular shapes.
    oversegment : float
        How many times more regions than supervoxels to start from. Time and memory grow with it.
    passes : int
        How many times each supervoxel is measured and its boundary moved. 0 leaves the merged regions.
    diffusion : Diffusion
        The smoothing that comes first.

    Examples
    --------
    >>> Refined(compactness=20).passes
    2
    """

    name: ClassVar[str] = "refined"
    compactness: float = 10.0
    oversegment: float = 7.0
    passes: int = 2
    diffusion: Diffusion = Diffusion(steps=12)

    def __post_init__(self) -> None:
        check_positive("compactness", self.compactness)
        check_positive("oversegment", self.oversegment)
        check_count("passes", self.passes, least=0, most=100)
        if not 1.5 <= self.oversegment <= 64:
            raise InputError(f"oversegment must be between 1.5 and 64; got {self.oversegment}.")
        if not isinstance(self.diffusion, Diffusion):
            raise InputError("diffusion must be an adaslic.Diffusion object.")


@dataclass(frozen=True, kw_only=True)
class LTriDP(Clustering):
    """SLIC with texture (Wang et al., 2020), on a denoised image with more contrast in dark regions.

    Parameters
    ----------
    reconstruct : bool
        Reconcile each voxel with its 3×3 mean and median, which removes noise.
    tolerance : float
        Where those three lie within this many grey levels, none of them is corrected.
    gamma : float
        Below 1, it raises the contrast of dark regions. 1 switches it off.
    alpha : float, "auto" or None
        A centre moves only with members within this many grey levels of it. "auto" is the enhanced image's
        standard deviation, and None switches it off.
    texture : bool
        Add the LTriDP magnitude code to the distance. Texture and `alpha` read the first channel.
    texture_scale : float
        The paper's N_t. Lower values weigh the code more; it spans 0..255.
    compactness, iterations, subsample
        As for `SLIC`. `compactness` is the paper's N_c.

    Examples
    --------
    >>> LTriDP(texture=False, alpha=None).gamma
    0.5
    """

    name: ClassVar[str] = "ltridp"
    reconstruct: bool = True
    tolerance: float = 2.0
    gamma: float = 0.5
    alpha: float | Literal["auto"] | None = "auto"
    texture: bool = True
    texture_scale: float = 255.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("tolerance", self.tolerance, or_zero=True)
        check_positive("gamma", self.gamma)
        check_positive("texture_scale", self.texture_scale)
        if self.alpha != "auto":
            check_positive("alpha", self.alpha, optional=True)
        for switch in ("reconstruct", "texture"):
            if getattr(self, switch) not in (True, False):
                raise InputError(f"{switch} must be true or false; got {getattr(self, switch)!r}.")


@dataclass(frozen=True, kw_only=True)
class DBSCAN(Settings):
    """DBSCAN superpixels (Shen et al., 2016): regions grown one by one, with no constraint on their shape.

    It runs as one task, so the image must fit in memory.

    Parameters
    ----------
    threshold : float
        A voxel joins a cluster if it differs by less than this many grey levels.
    seed_weight : float
        The share of that difference which is taken from the cluster's seed. The rest is taken from the
        neighbour that the voxel is reached through.

    Examples
    --------
    >>> DBSCAN(threshold=20).seed_weight
    0.6
    """

    name: ClassVar[str] = "dbscan"
    threshold: float = 30.0
    seed_weight: float = 0.6

    def __post_init__(self) -> None:
        check_positive("threshold", self.threshold)
        check_positive("seed_weight", self.seed_weight, or_zero=True)
        if self.seed_weight > 1:
            raise InputError(f"seed_weight is a share, from 0 to 1; got {self.seed_weight}.")
