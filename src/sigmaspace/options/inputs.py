"""TEMPORARY: this is reading.inputs."""

from sigmaspace.reading.inputs import inputs_of as inputs_of
