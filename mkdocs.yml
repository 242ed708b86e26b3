site_name: hedgecast
site_description: Measure, repair and act on a model's probabilities.
use_directory_urls: false # So that the site can be read straight from the disk.
strict: true
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: material
  font: false # Nothing is fetched from elsewhere.
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.superfences
  - tables
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            extensions: [scripts/hide_internal.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Guides: [guide-calibration.md, guide-late-labels.md, guide-time-out.md]
  - Topics: [audit.md, calibrate.md, stream.md, forecasters.md, decide.md, ledger.md, hiding.md, shapes.md, scale.md, compiling.md]
  - Reference: [api.md, cli.md, files.md, guarantees.md, benchmarks.md, glossary.md, changelog.md, architecture.md]
