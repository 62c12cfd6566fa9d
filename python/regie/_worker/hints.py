"""From a type hint to a JSON Schema, and from JSON to a value of that type."""

import collections.abc as abc
import dataclasses
import enum
import inspect
import json
import types
import typing
from typing import Any

from . import docstring
from .coverage import Schema
from .shapes import SCALARS, Shape, array, choice, expect, fixed_tuple, union
from .values import plain

NO_DEFAULT = inspect.Parameter.empty
SEQUENCES = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
SETS = (set, frozenset, abc.Set, abc.MutableSet)
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)


@dataclasses.dataclass(frozen=True)
class Field:
    """A parameter of a function, or a field of a class."""

    name: str
    hint: Any
    required: bool
    default: Any = NO_DEFAULT


class Hints:
    """Makes the shapes of one function's hints. `definitions` belongs under `$defs` at the schema's root."""

    def __init__(self, names: dict[str, Any]) -> None:
        """`names` are those that the function can see."""
        self._names = names
        self.definitions: dict[str, Schema] = {}
        # A class that contains itself gets a reference, and is entered here once it is complete.
        self._classes: dict[type, Shape] = {}
        self._open: dict[type, str] = {}

    def resolve(self, annotation: Any) -> Any:
        """The hint with types in the place of their names."""
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        open_classes = {kind.__name__: kind for kind in self._open}
        try:
            return typing.get_type_hints(holder, self._names, open_classes, include_extras=True)["hint"]
        except NameError as error:
            raise TypeError(f"its hint cannot be resolved: {error}") from None

    def of(self, hint: Any) -> Shape:
        """Raises `TypeError` for a type that JSON cannot give."""
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object or isinstance(hint, typing.TypeVar):
            return Shape({}, lambda value: value)
        if isinstance(hint, str):  # Python 3.10 leaves the text in `list["Node"]` as it is.
            return self.of(self.resolve(hint))
        if hint is None:
            return SCALARS[type(None)]
        if origin is typing.Annotated:
            return self._annotated(hint)
        if origin is typing.Literal:
            return choice(list(arguments))
        if origin is typing.Union or origin is types.UnionType:
            return union([self.of(member) for member in arguments], self.definitions)
        if origin in SEQUENCES:
            return array(self.of(arguments[0] if arguments else Any), list)
        if origin in SETS:
            return array(self.of(arguments[0] if arguments else Any), frozenset if origin is frozenset else set)
        if origin is tuple:
            return self._tuple(arguments)
        if origin in MAPPINGS:
            return self._mapping(*(arguments or (Any, Any)))
        if isinstance(hint, typing.NewType):
            return self.of(hint.__supertype__)
        if type(hint).__name__ == "TypeAliasType":
            return self.of(hint.__value__)
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            return self.of(arguments[0])
        if isinstance(origin, type):
            return self._class(origin)
        raise TypeError(f"JSON cannot give a `{hint}`")

    def record(self, fields: list[Field], descriptions: dict[str, str], others: Shape | None = None) -> Shape:
        """An object with these fields, and with any other that has the shape `others`. It becomes a dict."""
        shapes: dict[str | None, Shape] = {} if others is None else {None: others}
        properties = {}
        for field in fields:
            try:
                shapes[field.name] = self._field(field)
            except TypeError as error:
                raise TypeError(f"`{field.name}`: {error}") from None
            properties[field.name] = dict(shapes[field.name].schema)
            if descriptions.get(field.name):
                properties[field.name].setdefault("description", descriptions[field.name])
        required = [field.name for field in fields if field.required]

        def convert(value: Any) -> dict[str, Any]:
            converted = {}
            for name, item in expect(value, dict, "an object").items():
                shape = shapes.get(name, others)
                if shape is None:
                    raise TypeError(f"`{name}` is not expected")
                try:
                    converted[name] = shape.convert(item)
                except (TypeError, ValueError) as error:
                    raise ValueError(f"`{name}`: {error}") from None
            for name in required:
                if name not in converted:
                    raise TypeError(f"`{name}` is missing")
            return converted

        additional = False if others is None else others.schema or True
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": additional}
        return Shape(schema, convert, shapes)

    def _field(self, field: Field) -> Shape:
        shape = self.of(self.resolve(field.hint))
        # A default such as today's date would make the job another one each day.
        if isinstance(field.default, (str, int, float, enum.Enum)) and plain(field.default) is not None:
            return Shape({**shape.schema, "default": plain(field.default)}, shape.convert)
        return shape

    def _annotated(self, hint: Any) -> Shape:
        inner, *notes = typing.get_args(hint)
        is_for_pydantic = any(type(note).__module__.startswith(("pydantic", "annotated_types")) for note in notes)
        shape = self._pydantic(hint) if is_for_pydantic else self.of(inner)
        for note in notes:
            if isinstance(note, str):
                return Shape({**shape.schema, "description": note}, shape.convert)
        return shape

    def _tuple(self, members: tuple[Any, ...]) -> Shape:
        if not members or members[-1] is Ellipsis:
            return array(self.of(members[0] if members else Any), tuple)
        return fixed_tuple([self.of(member) for member in members])

    def _mapping(self, key_hint: Any, item_hint: Any) -> Shape:
        # JSON's keys are text, also where they stand for numbers.
        convert_key = key_hint if key_hint in (int, float) else self.of(key_hint).convert
        item = self.of(item_hint)

        def convert(value: Any) -> dict[Any, Any]:
            return {convert_key(key): item.convert(each) for key, each in expect(value, dict, "an object").items()}

        return Shape({"type": "object", "additionalProperties": item.schema or True}, convert)

    def _class(self, kind: type) -> Shape:
        if kind in SCALARS:
            return SCALARS[kind]
        if issubclass(kind, enum.Enum):
            return choice(list(kind))
        if hasattr(kind, "__get_pydantic_core_schema__") or hasattr(kind, "__pydantic_validator__"):
            return self._pydantic(kind)
        if kind in self._open:
            self.definitions.setdefault(self._open[kind], {})
            return Shape({"$ref": f"#/$defs/{self._open[kind]}"}, lambda value: self._classes[kind].convert(value))
        if kind not in self._classes:
            self._open[kind] = self._free_name(kind.__name__)
            self._classes[kind] = self._fields_of(kind)
            name = self._open.pop(kind)
            if name in self.definitions:
                self.definitions[name] = self._classes[kind].schema
        return self._classes[kind]

    def _fields_of(self, kind: Any) -> Shape:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
        if hasattr(kind, "__required_keys__"):
            fields = [Field(name, hint, _is_required_key(kind, name, hint)) for name, hint in hints.items()]
        elif dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            fields = []
            for name, parameter in inspect.signature(kind).parameters.items():
                hint = hints.get(name, Any)
                hint = hint.type if isinstance(hint, dataclasses.InitVar) else hint
                fields.append(Field(name, hint, parameter.default is NO_DEFAULT, parameter.default))
        else:
            raise TypeError(f"JSON cannot give a `{kind.__name__}`; use a dataclass, a TypedDict or a pydantic model")
        # Python writes a docstring such as `Point(x, y)` for a class that has none.
        is_generated = (kind.__doc__ or "").startswith(kind.__name__ + "(")
        description, descriptions = docstring.parse(None if is_generated else kind.__doc__)
        record = self.record(fields, descriptions)
        schema = {**record.schema, "description": description} if description else record.schema
        return Shape(schema, lambda value: kind(**record.convert(value)))

    def _pydantic(self, hint: Any) -> Shape:
        import pydantic

        adapter = pydantic.TypeAdapter(hint)
        schema = adapter.json_schema()
        definitions = schema.pop("$defs", {})
        name_is_taken = any(self.definitions.get(name, body) != body for name, body in definitions.items())
        if name_is_taken:
            prefix = f"{len(self.definitions)}_"
            schema = adapter.json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
            definitions = {prefix + name: body for name, body in schema.pop("$defs").items()}
        self.definitions.update(definitions)
        # As JSON, so that a strict model takes a date as text.
        return Shape(schema, lambda value: adapter.validate_json(json.dumps(value)))

    def _free_name(self, name: str) -> str:
        while name in self.definitions or name in self._open.values():
            name += "_"
        return name


def _is_required_key(kind: Any, name: str, hint: Any) -> bool:
    # `__required_keys__` misses these two where annotations are text.
    marker = getattr(typing.get_origin(hint), "_name", None)
    if marker in ("Required", "NotRequired"):
        return bool(marker == "Required")
    return name in kind.__required_keys__
