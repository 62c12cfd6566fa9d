import dataclasses
import datetime as dt
import enum
import functools
import urllib.error
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NewType, Optional, TypedDict

import pydantic
import pytest

from regie._worker.function import Function

TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclasses.dataclass
class Item:
    """A line of an order.

    Attributes:
        sku: Its number.
    """

    sku: str
    tags: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Node:
    children: list["Node"]


class Span(NamedTuple):
    start: int
    end: int = 9


class Filter(TypedDict, total=False):
    since: dt.date


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(description="Its name.", min_length=2)


class Customer(pydantic.BaseModel, strict=True):
    address: Address
    born: dt.date


class Street(Address):
    street: str = pydantic.Field(alias="streetName")


class Postcode(pydantic.BaseModel):
    code: int


class ForeignPostcode(pydantic.BaseModel):
    code: str


@dataclasses.dataclass
class Sum:
    left: "Sum | Product | int"


@dataclasses.dataclass
class Product:
    left: "Sum | Product | int"


STREET = {"city": "Bonn", "streetName": "Markt"}


def taking(hint):
    """A tool with one parameter, and the values that it has been given."""
    given = []

    def tool(value):
        given.append(value)

    tool.__annotations__["value"] = hint
    return Function(tool), given


def answer(function, **arguments):
    call = {"id": 1, "arguments": arguments, "task": "row-1", "idempotency_key": "key-1", "traceparent": "00-a"}
    return function.answer(call)


@pytest.mark.parametrize(
    ("hint", "schema"),
    [
        (Any, {}),
        (Literal["kg", "lb"], {"type": "string", "enum": ["kg", "lb"]}),
        (Size, {"type": "integer", "enum": [1, 2]}),
        (int | None, {"anyOf": [INTEGER, NULL]}),
        (Optional[str], {"anyOf": [TEXT, NULL]}),  # noqa: UP045
        ("list[int]", {"type": "array", "items": INTEGER}),
        (dict[str, int], {"type": "object", "additionalProperties": INTEGER}),
        (tuple[int, int], {"type": "array", "minItems": 2, "maxItems": 2, "items": INTEGER}),
        (dt.date, {"type": "string", "format": "date"}),
        (NewType("Sku", str), TEXT),
        (Annotated[str, "Its name."], {"type": "string", "description": "Its name."}),
        (Annotated[int, pydantic.Field(ge=1)], {"type": "integer", "minimum": 1}),
        (
            Item,
            {
                "type": "object",
                "description": "A line of an order.",
                "properties": {"sku": {**TEXT, "description": "Its number."}, "tags": {"type": "array", "items": TEXT}},
                "required": ["sku"],
                "additionalProperties": False,
            },
        ),
    ],
)
def test_a_hint_gives_a_schema(hint, schema):
    assert taking(hint)[0].schema["properties"]["value"] == schema


@pytest.mark.parametrize(
    ("hint", "sent", "expected"),
    [
        (int, 3.0, 3),
        (float, 3, 3.0),
        (int | bool, True, True),
        (Size, 2, Size.LARGE),
        (Decimal, 19.99, Decimal("19.99")),
        (dt.datetime, "2025-02-28T09:30:00.5Z", dt.datetime(2025, 2, 28, 9, 30, 0, 500000, dt.timezone.utc)),
        (dt.date | None, None, None),
        (dict[int, set[str]], {"1": ["a"]}, {1: {"a"}}),
        (tuple[str, Size], ["a", 1], ("a", Size.SMALL)),
        (list[Span | Item], [{"sku": "A7"}, {"start": 1}], [Item("A7"), Span(1, 9)]),
        (Filter, {"since": "2025-02-28"}, {"since": dt.date(2025, 2, 28)}),
        (Address | Street, {"city": "Bonn"}, Address(city="Bonn")),
        (Address | Street | None, STREET, Street(**STREET)),
        (list[Address] | list[Street], [STREET], [Street(**STREET)]),
        (dict[str, Address] | dict[str, Street], {"home": STREET}, {"home": Street(**STREET)}),
        (Address | dict[str, str], STREET, STREET),
        (Annotated[Address | Street, pydantic.Field(description="Where.")], STREET, Street(**STREET)),
        (Postcode | ForeignPostcode, {"code": "007"}, ForeignPostcode(code="007")),
        (float | int, 2**53 + 1, 2**53 + 1),
        (Node, {"children": [{"children": []}]}, Node([Node([])])),
        (
            Customer,
            {"address": {"city": "Bonn"}, "born": "2000-01-02"},
            Customer(address=Address(city="Bonn"), born=dt.date(2000, 1, 2)),
        ),
    ],
)
def test_an_argument_has_the_type_of_its_hint(hint, sent, expected):
    function, given = taking(hint)
    assert answer(function, value=sent) == {"id": 1, "data": None}
    assert repr(given) == repr([expected])


def test_a_union_does_not_drop_an_argument_to_make_a_value_fit():
    function, given = taking(Address | Street)
    assert "streetName" in answer(function, value={"city": "Bonn", "streetName": 5})["error"]
    assert given == []


def test_a_union_that_contains_itself_takes_a_deep_value():
    function, given = taking(Sum | Product)
    answer(function, value=functools.reduce(lambda inner, _: {"left": inner}, range(40), 1))
    assert repr(given[0]) == "Sum(left=" * 40 + "1" + ")" * 40


def test_references_lead_to_the_root():
    schema = taking(Node)[0].schema
    assert schema["$defs"]["Node"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Node"}
    schema = taking(list[Customer])[0].schema
    assert schema["properties"]["value"]["items"]["properties"]["address"] == {"$ref": "#/$defs/Address"}
    assert schema["$defs"]["Address"]["properties"]["city"]["description"] == "Its name."


def test_two_models_of_one_name_stay_apart():
    other = pydantic.create_model("Firm", address=(pydantic.create_model("Address", street=(str, ...)), ...))
    schema = taking(tuple[Customer, other])[0].schema
    references = [each["properties"]["address"]["$ref"] for each in schema["properties"]["value"]["prefixItems"]]
    assert [schema["$defs"][each.split("/")[-1]]["required"] for each in references] == [["city"], ["street"]]


def test_an_argument_that_cannot_be_converted_is_named_and_nothing_runs():
    function, given = taking(list[Filter])
    assert answer(function, value=[{"since": "Monday"}])["error"].startswith("invalid arguments: `value`: `since`: ")
    assert given == []


@pytest.mark.parametrize("hint", [Exception, "Unknown", functools.partial])
def test_a_hint_that_json_cannot_give_is_refused(hint):
    with pytest.raises(TypeError, match="`value`: "):
        taking(hint)


GOOGLE = """Weighs it.

    Args:
        sku (str): The number,
            as in: A7.

        unit: Of the weight.

    Returns:
        The weight.
    """
NUMPY = """Weighs it.

    Parameters
    ----------
    sku : str
        The number,
        as in: A7.
    unit
        Of the weight.

    Returns
    -------
    The weight.
    """
SPHINX = """Weighs it.

    :param str sku: The number,
        as in: A7.
    :param unit: Of the weight.
    :type unit: str
    :returns: The weight.
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_the_docstring_describes_the_tool_and_its_parameters(docstring):
    def weigh(sku: str, unit: str = "kg") -> "NotImported": ...  # noqa: F821

    weigh.__doc__ = docstring
    function = Function(weigh)
    assert function.description.startswith("Weighs it.")
    assert function.description.endswith("The weight.")
    assert "number" not in function.description
    assert function.schema == {
        "type": "object",
        "properties": {
            "sku": {"type": "string", "description": "The number, as in: A7."},
            "unit": {"type": "string", "default": "kg", "description": "Of the weight."},
        },
        "required": ["sku"],
        "additionalProperties": False,
    }


def test_the_context_is_given_and_the_model_can_neither_see_nor_set_it():
    def pay(amount: int, /, idempotency_key: str, *, traceparent=None, regie_task_id, **notes: str):
        return [amount, idempotency_key, traceparent, regie_task_id, notes]

    function = Function(pay)
    assert list(function.schema["properties"]) == ["amount"]
    data = answer(function, amount=5, idempotency_key="forged", why="rent")["data"]
    assert data == [5, "key-1", "00-a", "row-1", {"why": "rent"}]


def test_what_a_partial_has_set_is_hidden():
    def search(query: str, token: str):
        """Searches."""
        return token

    function = Function(functools.partial(search, token="secret"))
    assert function.description == "Searches."
    assert "secret" not in str(function.schema)
    assert answer(function, query="a")["data"] == "secret"
    assert "error" in answer(function, query="a", token="forged")


def test_methods_objects_and_decorated_functions_are_tools():
    class Shop:
        def find(self, size: "Size"):
            """Finds."""

        async def __call__(self, size: "Size"):
            """Finds."""

    cached = functools.cache(Shop().find)
    for tool, is_async in [(Shop().find, False), (Shop(), True), (cached, False)]:
        function = Function(tool)
        assert (function.description, function.is_async) == ("Finds.", is_async)
        assert function.schema["properties"] == {"size": {"type": "integer", "enum": [1, 2]}}


@pytest.mark.parametrize(
    ("error", "message", "transient"),
    [
        (KeyError("A7"), "KeyError: 'A7'", False),
        (SystemExit(3), "SystemExit: 3", False),
        (ConnectionRefusedError("down"), "ConnectionRefusedError: down", True),
        (urllib.error.URLError(TimeoutError("slow")), "URLError: <urlopen error slow>", True),
    ],
)
def test_an_exception_has_a_message_and_a_traceback_of_the_users_code(error, message, transient):
    def fail():
        raise error

    reply = answer(Function(fail))
    assert (reply["error"], reply["transient"]) == (message, transient)
    assert "in fail" in reply["traceback"]
    assert "_worker" not in reply["traceback"]


@pytest.mark.parametrize(
    ("cause", "unknown"), [(ConnectionResetError(), True), (TimeoutError(), True), (ConnectionRefusedError(), False)]
)
def test_a_call_may_have_had_its_effect_unless_it_never_connected(cause, unknown):
    def fail():
        raise urllib.error.URLError(cause) from cause

    assert answer(Function(fail))["unknown"] == unknown


def error_with(**attributes):
    error = Exception()
    vars(error).update(attributes)
    return error


@pytest.mark.parametrize(
    "cause",
    [
        urllib.error.HTTPError("", 429, "slow down", {"retry-after": "3"}, None),
        error_with(status=429, headers={"retry-after": "3"}),
        error_with(response=error_with(status_code=429, headers={"retry-after": "3"})),
        error_with(response={"ResponseMetadata": {"HTTPStatusCode": 429, "HTTPHeaders": {"retry-after": "3"}}}),
    ],
)
def test_an_http_status_is_found_among_the_causes_unless_they_are_disowned(cause):
    def fail(disown: bool):
        try:
            raise cause
        except Exception:
            if disown:
                raise LookupError from None
            raise LookupError  # noqa: B904

    reply = answer(Function(fail), disown=False)
    assert (reply["status"], reply["retry_after"]) == (429, "3")
    assert "status" not in answer(Function(fail), disown=True)


def test_a_partial_beneath_a_decorator_keeps_its_description_and_hides_what_it_has_set():
    def stock(sku: str, api_key: str):
        """Counts."""

    declared = Function(functools.lru_cache(functools.partial(stock, api_key="open-sesame"))).declaration()
    assert (declared["description"], list(declared["schema"]["properties"])) == ("Counts.", ["sku"])
    assert declared["bound"] == [("api_key", "open-sesame")]
