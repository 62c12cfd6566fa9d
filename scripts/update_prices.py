"""Writes config/prices.toml from the data of genai-prices and LiteLLM.

    pip install --upgrade genai-prices
    pip install --upgrade --no-deps litellm    # Only its data file is read.
    python scripts/update_prices.py

genai-prices gives the price where it knows the model, since it has dated changes and OpenRouter's models.
LiteLLM gives the other prices, the limits and what a model accepts. Where the two disagree the dearer one holds,
so that a budget does. A model that both have dropped keeps its line.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from genai_prices import types as genai
from genai_prices.data import providers as genai_providers

TABLE = Path(__file__).parent.parent / "config/prices.toml"
TODAY = datetime.now(UTC).date()

# The built-in providers, which LiteLLM names as Regie does, and their names in genai-prices.
PROVIDERS = {
    "anthropic": "anthropic",
    "deepseek": "deepseek",
    "gemini": "google",
    "groq": "groq",
    "mistral": "mistral",
    "openai": "openai",
    "openrouter": "openrouter",
    "xai": "x-ai",
}
# The provider answers and bills the first name as the second.
SERVED_AS = {"gemini/gemini-2.5-pro": "gemini/gemini-3.8-flash"}
# Both sources are below what Anthropic announced, and what Bedrock charges.
CORRECTED_PRICES = {
    "anthropic/claude-mythos-preview": {"input": 25, "output": 125, "cache_read": 2.5, "cache_write": 31.25}
}
# From GPT-5.6 on a write to the cache costs a quarter more, which the sources leave out for some variants.
BILLS_CACHE_WRITES = re.compile(r"openai/gpt-(5\.[6-9]|[6-9])")
NOT_FOR_CHAT = re.compile(r"embed|tts|transcribe|realtime|whisper|moderation|-live|gpt-image|lyria|^ft:|\.ft-")
SNAPSHOT = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d)$")

# OpenAI keeps the longest output free in this window. LiteLLM allows for that with some of its models only.
GPT_INPUT_LIMITS = {1_050_000: 922_000}

# The most tokens that one image costs, from the providers' guides to vision. The first match holds.
# A family's last rule is for the models that its guide lacks, and is its highest figure for a recent model.
IMAGE_TOKENS = [
    (r"claude-(3|\w+-4([.-][0-6])?(-\d{8})?(:|$))", 1_568),
    (r"claude-", 4_784),
    (r"gpt-4o-mini", 48_169),
    (r"gpt-4o|gpt-4\.1(?!-(mini|nano))", 1_445),
    (r"gpt-5\.4", 3_000),
    (r"gpt-5\.5", 12_000),
    (r"gpt-(4\.1|[5-9])|o[1-9]", 36_000),
    (r"gemini-", 2_240),
]
# A page costs its text and an image. Anthropic puts the text at 1,500 to 3,000 tokens; this allows for small print.
PAGE_TEXT_TOKENS = 5_000

HEADER = """\
# Built-in prices, in US dollars per million tokens at the standard tier. A job's `[models]` overrides them.
# Written by scripts/update_prices.py. Regie reads only the lines that it needs, so each model stays on one.
#
# The figures are from these data sets, both under the MIT licence:
#   genai-prices {genai}, Copyright (c) Pydantic Services Inc. 2025 to present
#   LiteLLM {litellm}, Copyright (c) 2023 Berri AI
#
# price.long       Factors that reprice a whole request whose input is above `above` tokens.
# change           A price that is announced for a later day (UTC).
# context_window   The window, or the limit on input where that is lower.
# window_at_most   A larger window that the other source gives. A budget reserves input up to it.
# tiers, regional  Factors on the price, for a service tier and for processing within one region.
# images, pdfs     The model takes such files, although no bound on their tokens is known.
# efforts          The values of `reasoning_effort` that the model is known to take.
# refuses          `temperature`, or `forced_call` for a `tool_choice` that demands a call.

date = "{today}"

[models]
"""

Fields = dict[str, Any]


def main() -> None:
    litellm = read_litellm()
    table: dict[str, Fields] = {}
    for provider in PROVIDERS:
        table |= entries_of(provider, litellm.get(provider, {}))
    for name, served_as in SERVED_AS.items():
        table[name] = table[served_as]
    for name, entry in table.items():
        entry["price"] = CORRECTED_PRICES.get(name, entry["price"])
        if BILLS_CACHE_WRITES.match(name):
            entry["price"].setdefault("cache_write", rounded(entry["price"]["input"] * 1.25))
    for provider in PROVIDERS:
        report_coverage(provider, litellm.get(provider, {}), table)

    table = tomllib.loads(TABLE.read_text())["models"] | table
    lines = [
        f"{json.dumps(name)} = {inline(entry)}\n"
        for name, entry in sorted(table.items())
        if not is_plain_snapshot(name, table)
    ]
    header = HEADER.format(genai=version("genai-prices"), litellm=version("litellm"), today=TODAY)
    TABLE.write_text(header + "".join(lines), newline="\n")


def read_litellm() -> dict[str, dict[str, Fields]]:
    """LiteLLM's chat models, by provider and id."""
    path = distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    models: dict[str, dict[str, Fields]] = {}
    for name, fields in json.loads(path.read_text()).items():
        if fields.get("mode") in ("chat", "responses"):
            provider = fields["litellm_provider"]
            models.setdefault(provider, {})[name.removeprefix(f"{provider}/")] = fields
    return models


def entries_of(provider: str, litellm: dict[str, Fields]) -> dict[str, Fields]:
    models = next(known.models for known in genai_providers if known.id == PROVIDERS[provider])
    named = {name: model for model in models for name in names_of(model) if is_served(provider, name)}
    entries = {}
    for model_id in named.keys() | litellm.keys():
        fields = litellm.get(model_id, {})
        model = named.get(model_id) or matching_model(models, model_id, fields)
        entry = genai_entry(model, model_id) if model else {}
        other = litellm_entry(fields)
        if not entry or is_dearer(other, entry):
            entry = other
        if not entry or NOT_FOR_CHAT.search(model_id):
            continue
        # An alias that LiteLLM lacks has the limits of the model that it stands for.
        if not fields and model:
            fields = litellm.get(model.id, {})
        entry |= limits(model, model_id, fields) | factors(model, fields) | media_bounds(model_id, fields)
        entry |= settings(provider, fields)
        entries[f"{provider}/{model_id}"] = entry
    return entries


def is_dearer(entry: Fields, other: Fields) -> bool:
    return bool(entry) and all(entry["price"][kind] > other["price"][kind] for kind in ("input", "output"))


def names_of(model: genai.ModelInfo) -> Iterator[str]:
    if model.is_match(model.id):
        yield model.id
    clauses = model.match.or_ if isinstance(model.match, genai.ClauseOr) else [model.match]
    for clause in clauses:
        if isinstance(clause, genai.ClauseEquals):
            yield clause.equals


def is_served(provider: str, model_id: str) -> bool:
    """genai-prices also lists Vertex's models under Google, and OpenRouter's without their maker."""
    if provider == "gemini":
        return model_id.startswith(("gemini-", "gemma-")) and not model_id.endswith("-maas")
    if provider == "openrouter":
        return "/" in model_id and not model_id.endswith(":beta")
    return provider == "groq" or "/" not in model_id


def matching_model(models: list[genai.ModelInfo], model_id: str, fields: Fields) -> genai.ModelInfo | None:
    """A pattern also matches dearer variants of a model, so it counts only if LiteLLM's price agrees."""
    model = next((model for model in models if model.is_match(model_id)), None)
    if model is None:
        return None
    price = genai_price(model, TODAY)
    other = litellm_entry(fields).get("price", price)
    return model if all(price.get(key) == other.get(key) for key in ("input", "output")) else None


def genai_entry(model: genai.ModelInfo, model_id: str) -> Fields:
    price = genai_price(model, TODAY)
    if not price:
        # A missing price is not a price of nothing, unless the name says so.
        return {"price": {"input": 0, "output": 0}} if model_id.endswith(":free") else {}
    entry: Fields = {"price": price}
    constraints = [known.constraint for known in model.prices] if isinstance(model.prices, list) else []
    starts = [known.start_date for known in constraints if isinstance(known, genai.StartDateConstraint)]
    start = min((day for day in starts if day > TODAY), default=None)
    if start and (later := genai_price(model, start)) and later != price:
        entry["change"] = {"from": start.isoformat(), "price": later}
    return entry


def genai_price(model: genai.ModelInfo, day: date, context: dict[str, str] | None = None) -> Fields:
    """The price at the day's dearest hour, since a budget must hold at any."""
    hours = [datetime.combine(day, time(hour), UTC) for hour in range(24)]
    prices = [as_price(model.get_prices(hour, context)) for hour in hours]
    return max(prices, key=lambda price: price.get("input", 0))


def as_price(prices: genai.ModelPrice) -> Fields:
    price: Fields = {}
    long_rates: dict[str, float] = {}
    thresholds = []
    for kind in ("input", "output", "cache_read", "cache_write"):
        rate = vars(prices).get(f"{kind}_mtok")
        if isinstance(rate, genai.TieredPrices):
            price[kind] = rounded(rate.base)
            long_rates[kind] = rounded(max(tier.price for tier in rate.tiers))
            thresholds.append(rate.tiers[0].start)
        elif rate is not None:
            price[kind] = rounded(rate)
    if "input" not in price or "output" not in price:
        return {}
    return with_long_context(price, min(thresholds), long_rates) if thresholds else price


def litellm_entry(fields: Fields) -> Fields:
    keys = {
        "input": "input_cost_per_token",
        "output": "output_cost_per_token",
        "cache_read": "cache_read_input_token_cost",
        "cache_write": "cache_creation_input_token_cost",
    }
    if keys["input"] not in fields or keys["output"] not in fields:
        return {}
    # A cache price of zero means that there is no such charge, so the input price holds.
    price: Fields = {"input": 0, "output": 0}
    price |= {kind: rounded(fields[key] * 1e6) for kind, key in keys.items() if fields.get(key)}
    for field in fields:
        if found := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", field):
            long_rates = {kind: fields[key + found[1]] * 1e6 for kind, key in keys.items() if key + found[1] in fields}
            return {"price": with_long_context(price, int(found[2]) * 1000, long_rates)}
    return {"price": price}


def with_long_context(price: Fields, above: int, rates: dict[str, float]) -> Fields:
    """One factor covers input and the cache, so it is the highest of theirs."""
    ratios = {kind: rounded(rate / price[kind]) for kind, rate in rates.items() if price.get(kind)}
    output = max(ratios.pop("output", 1), 1)
    long = {"above": above, "input": max([1, *ratios.values()]), "output": output}
    return price if long["input"] == long["output"] == 1 else price | {"long": long}


def limits(model: genai.ModelInfo | None, model_id: str, fields: Fields) -> Fields:
    found = {}
    if window := fields.get("max_input_tokens") or (model and model.context_window):
        found["context_window"] = GPT_INPUT_LIMITS.get(window, int(window)) if "gpt" in model_id else int(window)
        if model and model.context_window and model.context_window > window and "gpt" not in model_id:
            found["window_at_most"] = int(model.context_window)
    if output := fields.get("max_output_tokens"):
        found["max_output_tokens"] = int(output)
    return found


def factors(model: genai.ModelInfo | None, fields: Fields) -> Fields:
    tiers = {}
    for tier, suffix in {"batch": "batches", "flex": "flex", "priority": "priority", "ultrafast": "ultrafast"}.items():
        keys = [f"{kind}_cost_per_token" for kind in ("input", "output")]
        if all(fields.get(key) and fields.get(f"{key}_{suffix}") for key in keys):
            tiers[tier] = max(round(fields[f"{key}_{suffix}"] / fields[key], 3) for key in keys)
    if model:
        tiers |= genai_tiers(model)

    found: Fields = {"tiers": dict(sorted(tiers.items()))} if tiers else {}
    us_only = fields.get("provider_specific_entry", {}).get("us")
    if regional := us_only or fields.get("regional_processing_uplift_multiplier_eu"):
        found["regional"] = regional
    return found


def genai_tiers(model: genai.ModelInfo) -> dict[str, float]:
    standard = genai_price(model, TODAY)
    if not standard.get("input") or not standard.get("output"):
        return {}
    tiers = {}
    for variant in model.price_variants or []:
        price = genai_price(model, TODAY, variant.when)
        tier = variant.when.get("service_tier") or variant.when.get("processing") or variant.when.get("speed")
        if tier and price != standard:
            tiers[tier] = max(round(price[kind] / standard[kind], 3) for kind in ("input", "output"))
    return tiers


def media_bounds(model_id: str, fields: Fields) -> Fields:
    if fields and not fields.get("supports_vision"):
        return {}
    name = model_id.rpartition("/")[2]
    for pattern, tokens in IMAGE_TOKENS:
        if re.match(pattern, name):
            return {"max_image_tokens": tokens, "max_page_tokens": tokens + PAGE_TEXT_TOKENS}
    flags = {"images": "supports_vision", "pdfs": "supports_pdf_input"}
    return {kind: True for kind, flag in flags.items() if fields.get(flag)}


def settings(provider: str, fields: Fields) -> Fields:
    """What a model takes of the settings that an agent wrote for another. OpenRouter translates them itself."""
    if not fields or provider == "openrouter":
        return {}
    found: Fields = {"efforts": efforts(provider, fields)}
    refuses = []
    if fields.get("supports_sampling_params") is False or (provider == "openai" and fields.get("supports_reasoning")):
        refuses.append("temperature")
    if fields.get("supports_forced_tool_use") is False:
        refuses.append("forced_call")
    if refuses:
        found["refuses"] = refuses
    return found


def efforts(provider: str, fields: Fields) -> list[str]:
    if "reasoning_effort_levels" in fields:
        return list(fields["reasoning_effort_levels"])
    if provider == "anthropic":
        takes_effort = fields.get("supports_output_config")
    else:
        takes_effort = provider in ("openai", "gemini") and fields.get("supports_reasoning")
    if not takes_effort:
        return []
    usual = ("low", "medium", "high")
    levels = ("none", "minimal", *usual, "xhigh", "max")
    return [level for level in levels if fields.get(f"supports_{level}_reasoning_effort", level in usual)]


def is_plain_snapshot(name: str, table: dict[str, Fields]) -> bool:
    """Regie finds such a snapshot under the name without its date."""
    undated = SNAPSHOT.sub("", name)
    return undated != name and table.get(undated) == table[name]


def report_coverage(provider: str, litellm: dict[str, Fields], table: dict[str, Fields]) -> None:
    current = [
        model_id
        for model_id, fields in litellm.items()
        if fields.get("supports_function_calling")
        and fields.get("deprecation_date", "9999") > TODAY.isoformat()
        and not NOT_FOR_CHAT.search(model_id)
    ]
    missing = [model_id for model_id in current if f"{provider}/{model_id}" not in table]
    priced = len(current) - len(missing)
    print(f"{provider}: {priced} of {len(current)} current tool-calling models", *missing, sep="\n  no price: ")


def rounded(number: Any) -> float:
    """Without the noise that arithmetic on floats leaves."""
    return float(f"{float(number):.9g}")


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, float):
        return f"{value:.9g}"
    return json.dumps(value)


if __name__ == "__main__":
    main()
