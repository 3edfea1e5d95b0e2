"""Resample the rows, and learn an order, edges and weights on each resample."""

from typing import NamedTuple

import numpy as np

from bayesgem.arguments import one_of, whole_number
from bayesgem.dbn import bayesian, published
from bayesgem.dbn.devices import run_on_device
from bayesgem.dbn.network import stack
from bayesgem.dbn.outcome import Member
from bayesgem.errors import InputError
from bayesgem.progress import progress_bar

Resampler = bayesian.BayesianResampler | published.PenalisedResampler

_MANY_RECORDINGS = 10


class Scheme(NamedTuple):
    """How rows are drawn: whole recordings, or blocks of this many rows."""

    recording: np.ndarray
    block_length: int | None

    @classmethod
    def checked(cls, recording: np.ndarray, resample: str, block_length: int | None) -> Scheme:
        n_recordings, n_rows = len(np.unique(recording)), len(recording)
        if one_of("resample", resample, ("auto", "blocks", "recordings")) == "recordings":
            if n_recordings < 2 or block_length is not None:
                raise InputError(
                    f'resample="recordings" needs two or more recordings, and no block_length; the series has '
                    f'{n_recordings}. Use resample="blocks".'
                )
            return cls(recording, None)
        if block_length is not None:
            return cls(recording, whole_number("block_length", block_length, 1, n_rows // 2))
        if resample == "auto" and n_recordings >= _MANY_RECORDINGS:
            return cls(recording, None)
        return cls(recording, min(round(2 * n_rows ** (1 / 3)), n_rows // 5))

    def counts(self, rng: np.random.Generator) -> np.ndarray:
        """How often a resample holds each row. A row is a whole window, so no seam between blocks is ever lagged."""
        n_rows = len(self.recording)
        if self.block_length is None:
            present, place = np.unique(self.recording, return_inverse=True)
            return np.bincount(rng.integers(len(present), size=len(present)), minlength=len(present))[place]
        starts = rng.integers(n_rows, size=-(-n_rows // self.block_length))
        rows = (starts[:, None] + np.arange(self.block_length)).ravel()[:n_rows] % n_rows
        return np.bincount(rows, minlength=n_rows)


def resample(
    resampler: Resampler, scheme: Scheme, n: int, seed: int, n_jobs: int | None, progress: bool | None
) -> Member:
    """The members, stacked on a first axis."""
    seeds, size, members = np.random.SeedSequence(seed).spawn(n), resampler.batch_size, []
    tasks = ((resampler, scheme, seeds[first : first + size]) for first in range(0, n, size))
    with progress_bar(n, "Resampling", progress) as bar:
        for batch in run_on_device(_learn_batch, tasks, n_jobs):
            members += batch
            bar.update(len(batch))
    return stack(members)


def _learn_batch(resampler: Resampler, scheme: Scheme, seeds: list[np.random.SeedSequence]) -> list[Member]:
    rngs = [np.random.default_rng(seed) for seed in seeds]
    return resampler.learn([scheme.counts(rng) for rng in rngs], rngs)
