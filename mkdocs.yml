site_name: sigmaspace
site_dir: build/site
theme: readthedocs
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - data.md
  - training.md
  - framework.md
  - sampling.md
  - editing.md
  - judging.md
  - likelihood.md
  - diffusers.md
  - extending.md
  - many-gpus.md
  - coming-from.md
  - benchmarks.md
  - reference.md
  - formats.md
  - architecture.md
