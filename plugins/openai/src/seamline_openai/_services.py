"""The built-in services, as data. `_rows.py` explains the traits."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Known:
    """A `hosted` service needs a key, and the one in its variable belongs to the host of `base_url`."""

    base_url: str | None
    key_variable: str | None
    traits: dict[str, Any] = field(default_factory=dict)
    hosted: bool = True
    url_variable: str | None = None
    url_suffix: str = ""
    key_header: str = "authorization"
    header_variables: dict[str, str] = field(default_factory=dict)


_LEVELS = ("low", "medium", "high")
_SAMPLING = ("temperature", "top_p")
_ABLE = {"tools": True, "images": True, "output_schema": True, "forced_tool_choice": True}
_REASONS = {**_ABLE, "reasoning": True, "rejects": ("stop",)}
_ALWAYS = {"reasons_by_default": True, "efforts": _LEVELS}
_NO_CHAT_TOOLS = {"rejects_while_reasoning": (*_SAMPLING, "chat_tools")}
_UNKNOWN = dict.fromkeys((*_ABLE, "reasoning", "context_window", "max_output_tokens"))
_OPENAI = {
    "api": "responses",
    "max_tokens_field": "max_completion_tokens",
    "schema_beside_tools": True,
    "marks_cut_replies": True,
    "rejects_while_reasoning": _SAMPLING,
    "models": {
        "gpt-3.5*": {"reasoning": False, "images": False, "output_schema": False},
        "gpt-4*": {"reasoning": False, "output_schema": False},
        "gpt-4o*": {**_ABLE, "context_window": 128_000, "max_output_tokens": 16_384},
        "gpt-4o-2024-05-13": {"max_output_tokens": 4096},
        "gpt-4.1*": {**_ABLE, "context_window": 1_000_000, "max_output_tokens": 32_768},
        "o[134]*": {"reasoning": True, "rejects": ("stop",), **_ALWAYS, "max_output_tokens": 100_000},
        "gpt-5*": {**_REASONS, "context_window": 400_000},
        "gpt-[56]*": {"max_output_tokens": 128_000},
        "gpt-5-pro*": {"max_output_tokens": 272_000},
        "gpt-5*-chat*": {"max_output_tokens": 16_384},
        "gpt-5": _ALWAYS,
        "gpt-5-*": _ALWAYS,
        "gpt-5.1-codex*": _ALWAYS,
        "gpt-5.4*": {**_NO_CHAT_TOOLS, "context_window": 1_050_000},
        "gpt-5.4-mini*": {"context_window": 400_000},
        "gpt-5.4-nano*": {"context_window": 400_000},
        "gpt-5.5*": {"reasons_by_default": True, "context_window": 1_000_000},
        "gpt-5.6*": {**_NO_CHAT_TOOLS, "reasons_by_default": True, "context_window": 1_050_000},
        "gpt-5.?-pro*": {**_ALWAYS, "efforts": ("medium", "high")},
        "gpt-5.?-chat*": {**_ALWAYS, "efforts": ("medium",), "context_window": 128_000},
        "gpt-6*": {**_REASONS, **_NO_CHAT_TOOLS, "reasons_by_default": True, "context_window": 1_050_000},
        "gpt-6*-astra*": _ALWAYS,
        "gpt-6.[12]-sol*": _ALWAYS,
    },
}
_GEMINI = {
    "strict": False,
    "rejects": ("seed",),
    # Google's documented stand-in for the signature of a call that another model made.
    "call_defaults": {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    "models": {
        "gemini-2.5-*": {**_ABLE, "reasoning": True, "context_window": 1_000_000},
        "gemini-2.5-pro*": _ALWAYS,
        "gemini-[34]*": {**_ABLE, **_ALWAYS, "reasoning": True, "context_window": 1_000_000},
        **{glob: {"max_output_tokens": 65_536} for glob in ("gemini-2.5-*", "gemini-3*")},
        **dict.fromkeys(("*-live*", "*-tts*", "*-image*"), _UNKNOWN),
    },
}
_DEEPSEEK_THINKS = {
    "reasoning": True,
    "reasons_by_default": True,
    "context_window": 1_000_000,
    "max_output_tokens": 393_216,
}
_DEEPSEEK = {
    "tools": True,
    "output_schema": False,
    "strict": False,
    "reasoning_field": "thinking",
    "rejects_while_reasoning": ("forced_tool_choice",),
    "reply_defaults": {"reasoning_content": ""},
    "models": {
        "deepseek-flash": _DEEPSEEK_THINKS,
        "deepseek-v4*": _DEEPSEEK_THINKS,
        "deepseek-reasoner": {**_ALWAYS, "reasoning": True, "forced_tool_choice": False},
    },
}
_OPENROUTER = {
    "lists_windows": True,
    "reasoning_field": "reasoning",
    "models": {
        "*anthropic/*": {
            "cache_markers": True,
            "rejects_while_reasoning": ("forced_tool_choice",),
        },
        "openai/gpt-[456]*": {"schema_beside_tools": True},
    },
}
_GROQ = {
    "lists_windows": True,
    "max_tokens_field": "max_completion_tokens",
    "output_schema": False,  # not in a stream
    "strict": False,
    "models": {"*llama*": {"reasoning": False}, "openai/gpt-oss*": {**_ALWAYS, "reasoning": True, "images": False}},
}
_MISTRAL = {
    "lists_windows": True,
    "seed_field": "random_seed",
    "stream_options": False,
    "user_after_result": False,
    "efforts": ("none", "high"),
}
_XAI = {
    "schema_beside_tools": True,
    "rejects_while_reasoning": ("stop",),
    "models": {
        "grok-4.3*": {"tools": True, "reasoning": True, "reasons_by_default": True, "context_window": 1_000_000},
        "grok-4.[567]*": {**_ALWAYS, "tools": True, "reasoning": True, "context_window": 500_000},
        "grok-3-mini*": {"efforts": ("none", "low", "high"), "context_window": 131_072},
    },
}
_AUTO_ONLY = {"tool_choice": "absent", "forced_tool_choice": False, "output_schema": False, "strict": False}
_ZAI = {
    **_AUTO_ONLY,
    "reasoning_field": "thinking",
    "models": {
        **{glob: {"context_window": 200_000} for glob in ("glm-4.7*", "glm-5", "glm-5-*", "glm-5.1*")},
        "glm-5.[234]*": {"context_window": 1_000_000},
        **{glob: {"max_output_tokens": 128_000} for glob in ("glm-4.6", "glm-4.7*", "glm-5*")},
    },
}
_MINIMAX = {
    **_AUTO_ONLY,
    "efforts": (),
    "body": {"reasoning_split": True},
    "models": {
        "minimax-m[234]*": {"tools": True, "reasoning": True, "context_window": 1_000_000},
        "minimax-m2*": {"context_window": 204_800},
    },
}


def _local(name: str, port: int, **traits: Any) -> Known:
    url = f"http://127.0.0.1:{port}/v1"
    return Known(url, f"{name}_API_KEY", traits, hosted=False, url_variable=f"{name}_BASE_URL")


SERVICES = {
    "openai": Known(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        _OPENAI,
        url_variable="OPENAI_BASE_URL",
        header_variables={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    ),
    "azure": Known(
        None,
        "AZURE_OPENAI_API_KEY",
        _OPENAI,
        url_variable="AZURE_OPENAI_ENDPOINT",
        url_suffix="/openai/v1",
        key_header="api-key",
    ),
    "gemini": Known("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", _GEMINI),
    "deepseek": Known("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", _DEEPSEEK),
    "openrouter": Known("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", _OPENROUTER),
    "groq": Known("https://api.groq.com/openai/v1", "GROQ_API_KEY", _GROQ),
    "mistral": Known("https://api.mistral.ai/v1", "MISTRAL_API_KEY", _MISTRAL),
    "xai": Known("https://api.x.ai/v1", "XAI_API_KEY", _XAI),
    "zai": Known("https://api.z.ai/api/paas/v4", "ZAI_API_KEY", _ZAI),
    "minimax": Known("https://api.minimax.io/v1", "MINIMAX_API_KEY", _MINIMAX),
    "vllm": _local("VLLM", 8000, lists_windows=True, output_schema=True),
    "lmstudio": _local("LMSTUDIO", 1234, loads_on_demand=True, output_schema=True, tool_choice="unnamed"),
    "llamacpp": _local(
        "LLAMACPP", 8080, lists_windows=True, loads_on_demand=True, output_schema=True, tool_choice="unnamed"
    ),
    "mlx": _local("MLX", 8080, loads_on_demand=True, **_AUTO_ONLY),
}
