site_name: Seamline
site_description: A Python microkernel for LLM agents.
site_dir: dist/manual
strict: true
use_directory_urls: false
hooks: [docs/generate/hooks.py]
watch: [kernel, plugins, contrib]
exclude_docs: |
  /generate/
  /seam_plugins/
  __pycache__/
not_in_nav: /source/

# The hook adds a page for each package to "Plugins", and for each public module to "API".
nav:
  - Manual:
      - Quick start: index.md
      - Ideas:
          - architecture.md
          - guarantees.md
          - security.md
      - Using it:
          - agents.md
          - agent-file.md
          - command-line.md
          - models.md
          - durability.md
          - several-agents.md
          - deployment.md
          - recipes.md
      - Extending it:
          - Tutorial: tutorial.md
          - plugins.md
      - Coming from:
          - pydantic-ai: from-pydantic-ai.md
          - OpenAI Agents SDK: from-openai-agents.md
          - LangGraph: from-langgraph.md
  - Plugins:
      - packages.md
  - Reference:
      - commands.md
      - seams.md
      - limits.md
      - performance.md
      - versions.md
      - changelog.md
      - contributing.md
  - API:
      - api.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # or each page would fetch its fonts from another site
  features: [navigation.tabs, navigation.sections, navigation.prune, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
