"""The built-in services, as data. `_rows.py` explains the traits."""

from dataclasses import dataclass, field
from typing import Any

from seamline_http import EFFORTS
from seamline_openai._content import AUDIO_FORMATS


@dataclass(frozen=True)
class Known:
    """A `hosted` service needs a key, and the one in its variable belongs to the host of `base_url`.

    `vendor` is its name in genai-prices, which has the windows of models that are not listed here.
    """

    base_url: str | None
    key_variable: str | None
    traits: dict[str, Any] = field(default_factory=dict)
    hosted: bool = True
    vendor: str | None = None
    url_variable: str | None = None
    url_suffix: str = ""
    key_header: str = "authorization"
    header_variables: dict[str, str] = field(default_factory=dict)


def _each(globs: tuple[str, ...], rules: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return dict.fromkeys(globs, rules)


_LEVELS = ("low", "medium", "high")
_SAMPLING = ("temperature", "top_p")
_PDF, _AUDIO = ("application/pdf",), tuple(AUDIO_FORMATS)
_ABLE = {"tools": True, "images": True, "output_schema": True, "forced_tool_choice": True}
_SEES = {**_ABLE, "file_types": _PDF}
_REASONS = {"reasoning": True, "rejects": ("stop",), "max_tokens_field": "max_completion_tokens"}
_ALWAYS = {"reasons_by_default": True, "efforts": _LEVELS}
_ALWAYS_TO_MAX = {**_ALWAYS, "efforts": (*_LEVELS, "xhigh", "max")}
_NO_CHAT_TOOLS = {"rejects_while_reasoning": (*_SAMPLING, "chat_tools")}
_UNKNOWN = {**dict.fromkeys((*_ABLE, "reasoning", "context_window", "max_output_tokens")), "file_types": ()}
# OpenAI keeps the whole output limit free in a window, whatever a request asks for.
_400K = {"context_window": 400_000, "max_input_tokens": 272_000}
_1M = {"context_window": 1_050_000, "max_input_tokens": 922_000}
_OPENAI_MODELS: dict[str, dict[str, Any]] = {
    "gpt-3.5*": {"reasoning": False, "images": False, "output_schema": False, "file_types": ()},
    "gpt-4*": {"reasoning": False, "output_schema": False, "file_types": ()},
    "gpt-4o*": {**_SEES, "context_window": 128_000, "max_output_tokens": 16_384},
    "gpt-4o-2024-05-13": {"max_output_tokens": 4096},
    "gpt-4.1*": {**_SEES, "context_window": 1_000_000, "max_output_tokens": 32_768},
    "o[134]*": {**_REASONS, **_ALWAYS, "max_output_tokens": 100_000},
    "gpt-[56]*": {**_SEES, **_REASONS, "max_output_tokens": 128_000, "efforts": ("none", *_LEVELS, "xhigh", "max")},
    "gpt-5*": _400K,
    **_each(("gpt-5", "gpt-5-*"), {**_ALWAYS, "efforts": ("minimal", *_LEVELS)}),
    "gpt-5-codex*": _ALWAYS,
    "gpt-5-pro*": {"efforts": ("high",), "max_output_tokens": 272_000, "max_input_tokens": 128_000},
    "gpt-5*-chat*": {"context_window": 128_000, "max_output_tokens": 16_384},
    "gpt-5.1*": {"efforts": ("none", *_LEVELS)},
    "gpt-5.1-codex*": _ALWAYS,
    "gpt-5.[2-5]*": {"efforts": ("none", *_LEVELS, "xhigh")},
    "gpt-5.4*": {**_NO_CHAT_TOOLS, **_1M},
    "gpt-5.4-mini*": _400K,
    "gpt-5.4-nano*": _400K,
    "gpt-5.5*": {**_1M, "reasons_by_default": True, "context_window": 1_000_000},
    "gpt-5.6*": {**_NO_CHAT_TOOLS, **_1M, "reasons_by_default": True},
    "gpt-5.?-pro*": {**_ALWAYS, "efforts": ("medium", "high", "xhigh")},
    "gpt-5.?-chat*": {**_ALWAYS, "efforts": ("medium",), "context_window": 128_000},
    "gpt-6*": {**_NO_CHAT_TOOLS, **_1M, "reasons_by_default": True},
    "gpt-6*-astra*": _ALWAYS_TO_MAX,
    "gpt-6.[12]-sol*": _ALWAYS_TO_MAX,
    "gpt-6.3-astra*": {"file_types": _PDF + _AUDIO},
    "gpt-*audio*": {"api": "chat", "images": False, "output_schema": False, "file_types": _AUDIO},
}
_OPENAI_WAYS = {"schema_beside_tools": True, "cache_key": True, "rejects_while_reasoning": _SAMPLING}
_OPENAI = {
    **_OPENAI_WAYS,
    "api": "responses",
    "max_tokens_field": "max_completion_tokens",
    "marks_cut_replies": True,
    "max_tool_calls": True,
    "models": _OPENAI_MODELS,
}
_GEMINI_MODELS: dict[str, dict[str, Any]] = {
    "gemini-*": {"efforts": ("none", *_LEVELS)},
    "gemini-2.5-*": {**_ABLE, "reasoning": True, "context_window": 1_000_000, "file_types": _AUDIO},
    "gemini-2.5-pro*": _ALWAYS,
    "gemini-[34]*": {**_ABLE, **_ALWAYS, "reasoning": True, "context_window": 1_000_000, "file_types": _AUDIO},
    "gemini-3-flash*": {"efforts": ("minimal", *_LEVELS)},
    **_each(("gemini-2.5-*", "gemini-3*"), {"max_output_tokens": 65_536}),
    **_each(("gemini-*-live*", "gemini-*-tts*", "gemini-*-image*"), _UNKNOWN),
}
_GEMINI = {
    "strict": False,
    "rejects": ("seed",),
    # Google's documented stand-in for the signature of a call that another model made.
    "call_defaults": {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    "models": _GEMINI_MODELS,
}
_ON_OR_OFF = {"reasoning_field": "thinking", "efforts": ("none", "high")}
_DEEPSEEK_THINKS = {
    "reasoning": True,
    "reasons_by_default": True,
    "context_window": 1_000_000,
    "max_output_tokens": 393_216,
    "reasoning_field": "thinking_and_effort",
    "efforts": ("none", "low", "high", "max"),
}
_DEEPSEEK = {
    "tools": True,
    "output_schema": False,
    "strict": False,
    **_ON_OR_OFF,
    "rejects_while_reasoning": ("forced_tool_choice",),
    "reply_defaults": {"reasoning_content": ""},
    "models": {
        "deepseek-flash": _DEEPSEEK_THINKS,
        "deepseek-v4*": _DEEPSEEK_THINKS,
        "deepseek-v4-pro*": {"images": False},
        "deepseek-reasoner": {**_ALWAYS, "efforts": ("high",), "reasoning": True, "forced_tool_choice": False},
    },
}
_OPENROUTER = {
    "lists_windows": True,
    "reasoning_field": "reasoning",
    "hosted_chat_tools": {"web_search": {"type": "openrouter:web_search"}},
    "models": {
        "*anthropic/*": {
            "cache_markers": True,
            "file_types": _PDF,
            "rejects_while_reasoning": ("forced_tool_choice",),
        },
        "openai/gpt-[456]*": {"schema_beside_tools": True},
        # It takes a PDF for any model, but charges for reading it to one that cannot.
        "openai/gpt-[56]*": {"file_types": _PDF, "max_input_tokens": 922_000},
        **_each(("openai/gpt-5", "openai/gpt-5-*", "openai/gpt-5.[123]*"), {"max_input_tokens": 272_000}),
        **_each(("openai/gpt-5.4-mini*", "openai/gpt-5.4-nano*"), {"max_input_tokens": 272_000}),
        "google/gemini-*": {"file_types": _PDF + _AUDIO},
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
    "models": {
        **_each(("mistral-large-4*", "mistral-large-latest"), _ALWAYS),
        "zai-glm-5*": {**_ALWAYS, "efforts": ("low", "high", "max")},
        **_each(("codestral-*", "voxtral-*"), {"images": False}),
    },
}
_XAI = {
    "schema_beside_tools": True,
    "rejects_while_reasoning": ("stop",),
    "efforts": ("none", *_LEVELS),
    "models": {
        "grok-4.3*": {"tools": True, "reasoning": True, "reasons_by_default": True, "context_window": 1_000_000},
        "grok-4.[567]*": {**_ALWAYS, "tools": True, "reasoning": True, "context_window": 500_000},
        "grok-3-mini*": {"efforts": ("none", "low", "high"), "context_window": 131_072},
    },
}
_AUTO_ONLY = {"tool_choice": "absent", "forced_tool_choice": False, "output_schema": False, "strict": False}
_ZAI = {
    **_AUTO_ONLY,
    **_ON_OR_OFF,
    "models": {
        # Without it, a call's arguments come in one piece, after a silence as long as writing them takes.
        **_each(("glm-4.[67]", "glm-5", "glm-5.?"), {"body": {"tool_stream": True}}),
        "glm-5.2*": {"reasoning_field": "thinking_and_effort", "efforts": EFFORTS},
        "glm-5.[34]*": {**_ALWAYS, "reasoning_field": "thinking_and_effort", "efforts": ("low", "high", "max")},
        **_each(("glm-4.7*", "glm-5", "glm-5-*", "glm-5.1*"), {"context_window": 200_000}),
        "glm-5.[234]*": {"context_window": 1_000_000},
        **_each(("glm-4.6", "glm-4.7*", "glm-5*"), {"max_output_tokens": 128_000}),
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
_MOONSHOT = {
    "tools": True,
    "forced_tool_choice": False,
    "strict": False,
    "cache_key": True,
    "efforts": (),
    "models": {
        "kimi-k2.[5-7]*": {"reasoning": True, "reasons_by_default": True, "context_window": 262_144},
        "kimi-k2.[56]*": _ON_OR_OFF,
        "kimi-k3*": {**_ALWAYS, "reasoning": True, "efforts": ("low", "high", "max"), "rejects": _SAMPLING},
        "kimi-k[23]*": {"reply_defaults": {"reasoning_content": ""}},
    },
}

ANYWHERE = {"models": {"*kimi*": {"numbered_calls": True}}}
"""Rules that hold for a model wherever it is served."""
# A gateway may pass tools on over Responses, so they are tried. If it refuses them, the provider changes format.
_BEHIND_A_GATEWAY = {**_OPENAI_MODELS, "gpt-[3-6]*": _OPENAI_WAYS, "o[134]*": _OPENAI_MODELS["o[134]*"] | _OPENAI_WAYS}
GATEWAY = {
    "models": {
        **{f"{vendor}{glob}": rules for vendor in ("", "openai/") for glob, rules in _BEHIND_A_GATEWAY.items()},
        **{f"{vendor}{glob}": rules for vendor in ("", "google/") for glob, rules in _GEMINI_MODELS.items()},
    },
}
"""For a server of which nothing is known: the rules of models that only their vendor runs."""


def _local(name: str, port: int, **traits: Any) -> Known:
    url = f"http://127.0.0.1:{port}/v1"
    return Known(url, f"{name}_API_KEY", {**traits, "hosted_tools": ()}, hosted=False, url_variable=f"{name}_BASE_URL")


SERVICES = {
    "openai": Known(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        _OPENAI,
        vendor="openai",
        url_variable="OPENAI_BASE_URL",
        header_variables={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    ),
    "azure": Known(
        None,
        "AZURE_OPENAI_API_KEY",
        {**_OPENAI, "file_types": _PDF},  # a deployment may have any name
        vendor="azure",
        url_variable="AZURE_OPENAI_ENDPOINT",
        url_suffix="/openai/v1",
        key_header="api-key",
    ),
    "gemini": Known(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", _GEMINI, vendor="google"
    ),
    "deepseek": Known("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", _DEEPSEEK, vendor="deepseek"),
    "openrouter": Known("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", _OPENROUTER),
    "groq": Known("https://api.groq.com/openai/v1", "GROQ_API_KEY", _GROQ),
    "mistral": Known("https://api.mistral.ai/v1", "MISTRAL_API_KEY", _MISTRAL),
    "xai": Known("https://api.x.ai/v1", "XAI_API_KEY", _XAI, vendor="x-ai"),
    "zai": Known("https://api.z.ai/api/paas/v4", "ZAI_API_KEY", _ZAI, vendor="zai"),
    "minimax": Known("https://api.minimax.io/v1", "MINIMAX_API_KEY", _MINIMAX, vendor="minimax"),
    "moonshot": Known("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", _MOONSHOT, vendor="moonshotai"),
    "vllm": _local("VLLM", 8000, lists_windows=True, output_schema=True),
    "lmstudio": _local("LMSTUDIO", 1234, loads_on_demand=True, output_schema=True, tool_choice="unnamed"),
    "llamacpp": _local(
        "LLAMACPP", 8080, lists_windows=True, loads_on_demand=True, output_schema=True, tool_choice="unnamed"
    ),
    "mlx": _local("MLX", 8080, loads_on_demand=True, **_AUTO_ONLY),
}
