# The site must work from file:// and load nothing from the network. So pages are plain .html files,
# Pygments colours the code at build time, and there is no search, which needs a web server.
site_name: tsad-jax
site_description: Anomaly detection for multivariate time series, as pure JAX functions
site_dir: build/site
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3

extra_css: [site.css]

nav:
  - Home: index.md
  - Using it:
      - Guide: guide.md
      - Glossary: glossary.md
      - Command line: command-line.md
      - Input: input.md
      - Time: time.md
      - Learning from history: history.md
      - Python API: python.md
      - Alarms and events: alarms.md
      - Thresholds: thresholds.md
      - Model format: model-format.md
      - GPUs and TPUs: accelerators.md
  - Methods:
      - auto, and which to choose: auto.md
      - VACE: vace.md
      - OracleAD: oraclead.md
      - CyFA: cyfa.md
  - Research:
      - Building a variant: variants.md
      - Examples: examples.md
      - Benchmarks: benchmarks.md
      - Speed: speed.md
      - Architecture: architecture.md
  - API reference:
      - Detector and streams: api/detector.md
      - Data, plots and exports: api/data.md
      - vace_jax: api/vace.md
      - oraclead_jax: api/oraclead.md
      - cyfa_jax: api/cyfa.md
      - auto and the baselines: api/baselines.md
      - tsad_common: api/common.md

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
      pygments_style: friendly
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [., common, experiments]
          options:
            docstring_style: google
            docstring_section_style: list
            # The methods export formulas that are defined in tsad_common.
            preload_modules: [tsad_common]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
