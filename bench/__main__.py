import argparse

from bench import evaluations, scaling, steps, training
from bench.page import publish

PARTS = {
    "steps": steps.measure,
    "evaluations": evaluations.measure,
    "training": training.beside_diffusers,
    "defaults": training.defaults,
    "recipes": training.recipes,
    "scaling": scaling.measure,
    "scoring": scaling.scoring,
}

parser = argparse.ArgumentParser("bench", description="Measure sigmaspace beside its peers.")
parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. Default: all.")
parts = parser.parse_args().parts or list(PARTS)
if unknown := set(parts) - set(PARTS):
    parser.error(f"There is no part named {unknown.pop()}.")
for part in parts:
    publish(part, PARTS[part]())
