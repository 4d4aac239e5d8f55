"""The recordings that the manual's page on a new kind of data trains on."""

import wave
from pathlib import Path

import numpy as np

RATE = 8000
LENGTH = 1024


def save_chirps(folder, files, clips):
    """For each of the classes `rising` and `falling`, so many WAV files, each of so many chirps in turn."""
    random = np.random.default_rng(0)
    time = np.arange(LENGTH) / RATE
    for name, direction in {"rising": 1, "falling": -1}.items():
        Path(folder, name).mkdir(parents=True)
        for index in range(files):
            middle = random.uniform(1000, 3000, (clips, 1))
            frequency = middle + direction * 12_000 * (time - time.mean())
            signal = 8000 * np.sin(2 * np.pi * frequency.cumsum(1) / RATE) + random.normal(0, 30, frequency.shape)
            with wave.open(str(Path(folder, name, f"{index}.wav")), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes(signal.astype("<i2").tobytes())
