"""TEMPORARY: this is maths.solvers.unipc_auto."""

from sigmaspace.maths.solvers.unipc_auto import UniPCAuto as UniPCAuto
