"""The members of `Arrays` for sampling."""

from dataclasses import replace
from pathlib import Path

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.provenance import SourceFiles
from sigmaspace.arrays.writers import array_writer
from sigmaspace.data.codec import Codec
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.modality.facet_sample import Sampling
from sigmaspace.modality.jobs import Originals
from sigmaspace.modality.writers import SampleWriter


class ArraysSampling(Sampling):
    is_resizable = True

    def writer(self, format: Codec, out: Path) -> SampleWriter:
        return array_writer(format, out)

    def like_originals(self, samples: PendingSamples, originals: Originals) -> PendingSamples:
        """Results of examples that kept their size, or that are scans, are stored as those were."""
        data = ArrayDataset.of(originals.data)
        if not data.ending:
            return samples
        return replace(samples, provenance=SourceFiles(data.ending, data.placements, len(samples) // len(data)))
