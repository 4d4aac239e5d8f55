import argparse
from pkgutil import resolve_name

from bench.page import publish

# A part is imported only when it runs, so one that has no peers needs none installed.
PARTS = {
    "steps": "bench.steps:measure",
    "evaluations": "bench.evaluations:measure",
    "training": "bench.training:beside_diffusers",
    "colour": "bench.training:in_colour",
    "flowers": "bench.training:on_flowers",
    "distilling": "bench.training:distilling",
    "defaults": "bench.training:defaults",
    "recipes": "bench.training:recipes",
    "predictions": "bench.choices:predictions",
    "fine-tuning": "bench.choices:fine_tuning",
    "bounds": "bench.choices:bounds",
    "own-loop": "bench.library:own_loop",
    "gaps": "bench.library:gaps",
    "flows": "bench.flows:measure",
    "inference": "bench.inference:measure",
    "densities": "bench.library:densities",
    "overhead": "bench.overhead:measure",
    "scaling": "bench.scaling:measure",
    "scoring": "bench.scaling:scoring",
    "tables": "bench.tables:measure",
    "categories": "bench.tables_conditions:rare_categories",
    "rebalancing": "bench.tables_conditions:rare_class",
    "imputation": "bench.tables_imputation:measure",
    "rules": "bench.tables_rules:measure",
    "anomalies": "bench.tables_anomalies:measure",
    "photographs": "bench.restoring:photographs",
    "real-noise": "bench.restoring:real_noise",
    "spread": "bench.restoring:spread",
    "sizes": "bench.restoring:sizes",
    "modes": "bench.modes:shares",
    "intervals": "bench.modes:intervals",
    "mixture": "bench.posteriors:on_a_mixture",
    "posteriors": "bench.posteriors:on_cifar",
    "text": "bench.text:measure",
    "few-captions": "bench.text:with_few_captions",
    "latents": "bench.latents:measure",
    "shards": "bench.shards:measure",
    "activations": "bench.activations:measure",
    "exporting": "bench.exporting:measure",
    "gpu": "bench.gpu:measure",
    "gpu-race": "bench.gpu_race:measure",
}

parser = argparse.ArgumentParser("bench", description="Measure sigmaspace beside its peers.")
parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. Default: all.")
parts = parser.parse_args().parts or list(PARTS)
if unknown := set(parts) - set(PARTS):
    parser.error(f"There is no part named {unknown.pop()}.")
for part in parts:
    if rows := resolve_name(PARTS[part])():
        publish(part, rows)
