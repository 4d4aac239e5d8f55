site_name: sigmaspace
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false  # it comes from a CDN, so codehilite colours the code instead
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
hooks: [docs/hooks/equations.py]
extra_css: [site.css]
exclude_docs: /hooks/
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - data.md
  - array-files.md
  - tables.md
  - table-rules.md
  - table-files.md
  - training.md
  - latents.md
  - text.md
  - shards.md
  - framework.md
  - sampling.md
  - editing.md
  - restoring.md
  - judging.md
  - likelihood.md
  - diffusers.md
  - exporting.md
  - sharing.md
  - inference.md
  - own-loop.md
  - extending.md
  - new-kind.md
  - many-gpus.md
  - coming-from.md
  - benchmarks.md
  - reference.md
  - formats.md
  - architecture.md
