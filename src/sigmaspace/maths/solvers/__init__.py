"""ODE and SDE solvers, each a rule for one step between noise levels. `sigmaspace.solve` runs any of them."""

from sigmaspace.maths.solvers.adams import Adams
from sigmaspace.maths.solvers.adaptive import Adaptive
from sigmaspace.maths.solvers.base import Solver, Step
from sigmaspace.maths.solvers.exponential import DDIM, DDPM, IPNDM, DPMpp2M, DPMpp3M, UniPC, UniPC3
from sigmaspace.maths.solvers.runge_kutta import RK2, Euler, Heun
from sigmaspace.maths.solvers.stochastic import Churn, EulerMaruyama
from sigmaspace.maths.solvers.unipc_auto import UniPCAuto

__all__ = [
    "DDIM",
    "DDPM",
    "IPNDM",
    "RK2",
    "Adams",
    "Adaptive",
    "Churn",
    "DPMpp2M",
    "DPMpp3M",
    "Euler",
    "EulerMaruyama",
    "Heun",
    "Solver",
    "Step",
    "UniPC",
    "UniPC3",
    "UniPCAuto",
]
