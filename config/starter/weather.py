"""The tool of job.toml. The model sees the function's type hints and its docstring."""

from typing import Literal

CELSIUS = {"Bonn": 18, "Lyon": 22, "Porto": 24}


def get_weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> dict[str, object]:
    """Current weather in a city. Use it before planning anything outdoors.

    Args:
        city: Its name.
        unit: Of the temperature.
    """
    celsius = CELSIUS.get(city, 15)
    return {"city": city, "sky": "clear", "temperature": celsius if unit == "celsius" else celsius * 9 / 5 + 32}
