"""A model is PREFIX:NAME, and the prefix enables the plugin that serves it.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: openai, anthropic, google, bedrock, ollama, local
Prints: ollama:MODEL enables ollama
Prints: Rome.
"""

import os

from seamline import Agent
from seamline.testing import ScriptedModel

agent = Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(["Rome."]), settings={"max_tokens": 200})

for model, needs in {
    "openai:MODEL": "OPENAI_API_KEY, or a compatible server at OPENAI_BASE_URL",
    "openrouter:MODEL": "OPENROUTER_API_KEY",
    "anthropic:MODEL": "ANTHROPIC_API_KEY",
    "google:MODEL": "GEMINI_API_KEY",
    "bedrock:MODEL": "AWS credentials and a region",
    "ollama:MODEL": "a running Ollama",
    "local": "one download of a very small model",
}.items():
    plugins = agent.clone(model=model).plugins  # this connects to nothing
    enabled = sorted(plugins.keys() - {"agent", "attachments", "http", "retry"})  # without those that it brings along
    print(f"{model} enables {', '.join(enabled)}, and needs {needs}")

print(agent.run_sync("What is the capital of Italy?"))
