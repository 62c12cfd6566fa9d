"""Writes the types and signatures of rustdoc's JSON as Rust, without the names of parameters."""

from dataclasses import dataclass, replace
from typing import Any

Json = Any

STANDARD_CRATES = {"std", "core", "alloc"}


class PrivateType(Exception):
    pass


def tagged(value: Json) -> tuple[str, Json]:
    """Splits one of rustdoc's enums into its variant and its content."""
    if isinstance(value, str):
        return value, None
    [(tag, content)] = value.items()
    return tag, content


def angled(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


def foreign_name(path: list[str]) -> str:
    """Leaves out the private modules that rustdoc names, since they change with a dependency or the compiler."""
    if path[0] in STANDARD_CRATES and len(path) > 2:
        return f"std::{path[1]}::{path[-1]}"
    return f"{path[0]}::{path[-1]}"


@dataclass(frozen=True)
class Printer:
    # By the item's id.
    names: dict[int, str]
    self_type: str = "Self"

    def within(self, impl: Json) -> "Printer":
        """In an impl, `Self` and the type's own name are the same."""
        return replace(self, self_type=self.type(impl["for"]))

    def type(self, value: Json) -> str:
        match tagged(value):
            case "resolved_path", path:
                return self.path(path)
            case "generic", "Self":
                return self.self_type
            case (("generic" | "primitive"), name):
                return str(name)
            case "tuple", [only]:
                return f"({self.type(only)},)"
            case "tuple", parts:
                return f"({', '.join(map(self.type, parts))})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "borrowed_ref", reference:
                lifetime = f"{reference['lifetime']} " if reference["lifetime"] else ""
                return f"&{lifetime}{'mut ' if reference['is_mutable'] else ''}{self.type(reference['type'])}"
            case "raw_pointer", pointer:
                return f"*{'mut' if pointer['is_mutable'] else 'const'} {self.type(pointer['type'])}"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", dyn:
                parts = sorted(self.path(bound["trait"]) for bound in dyn["traits"])
                if dyn["lifetime"]:
                    parts.append(dyn["lifetime"])
                return f"dyn {' + '.join(parts)}"
            case "function_pointer", pointer:
                return f"fn{self.signature(pointer['sig'])}"
            case "qualified_path", path:
                return f"{self.type(path['self_type'])}::{path['name']}{self.arguments(path['args'])}"
        raise ValueError(f"a type of an unknown kind: {value}")

    def path(self, path: Json) -> str:
        if path["id"] not in self.names:
            raise PrivateType(f"{path['path']} is in the public API, but has no public path")
        return self.names[path["id"]] + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        if arguments is None:
            return ""
        match tagged(arguments):
            case "parenthesized", call:
                return f"({', '.join(map(self.type, call['inputs']))}){self.output(call['output'])}"
            case "angle_bracketed", listed:
                return angled([*map(self.argument, listed["args"]), *map(self.constraint, listed["constraints"])])
        raise ValueError(f"generic arguments of an unknown kind: {arguments}")

    def argument(self, argument: Json) -> str:
        match tagged(argument):
            case "type", value:
                return self.type(value)
            case "lifetime", name:
                return str(name)
            case (("const" | "constant"), constant):
                return str(constant["expr"])
        raise ValueError(f"a generic argument of an unknown kind: {argument}")

    def constraint(self, constraint: Json) -> str:
        kind, binding = tagged(constraint["binding"])
        if kind == "equality":
            return f"{constraint['name']} = {self.argument(binding)}"
        return f"{constraint['name']}: {self.bounds(binding)}"

    def bound(self, bound: Json) -> str:
        match tagged(bound):
            case "trait_bound", trait:
                return ("?" if trait["modifier"] == "maybe" else "") + self.path(trait["trait"])
            case "outlives", lifetime:
                return str(lifetime)
            case "use", captured:
                return f"use<{', '.join(tagged(parameter)[1] for parameter in captured)}>"
        raise ValueError(f"a bound of an unknown kind: {bound}")

    def bounds(self, bounds: Json) -> str:
        return " + ".join(sorted(map(self.bound, bounds)))

    def parameters(self, generics: Json) -> str:
        """The names between angle brackets. Their bounds are in `where`, wherever the source has them."""
        names = []
        for parameter in generics["params"]:
            kind, details = tagged(parameter["kind"])
            if kind == "const":
                names.append(f"const {parameter['name']}: {self.type(details['type'])}")
            elif details.get("default"):
                names.append(f"{parameter['name']} = {self.type(details['default'])}")
            elif not details.get("is_synthetic"):
                names.append(parameter["name"])
        return angled(names)

    def where(self, generics: Json) -> str:
        clauses: set[str] = set()
        for parameter in generics["params"]:
            _, details = tagged(parameter["kind"])
            if not details.get("is_synthetic"):
                bounds = [*map(self.bound, details.get("bounds", [])), *details.get("outlives", [])]
                clauses.update(f"{parameter['name']}: {bound}" for bound in bounds)
        for predicate in generics["where_predicates"]:
            match tagged(predicate):
                case "bound_predicate", clause:
                    clauses.update(f"{self.type(clause['type'])}: {self.bound(bound)}" for bound in clause["bounds"])
                case "lifetime_predicate", clause:
                    clauses.update(f"{clause['lifetime']}: {bound}" for bound in clause["outlives"])
                case _:
                    raise ValueError(f"a where clause of an unknown kind: {predicate}")
        return f" where {', '.join(sorted(clauses))}" if clauses else ""

    def output(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def signature(self, signature: Json) -> str:
        inputs = []
        for name, value in signature["inputs"]:
            if name == "self":
                inputs.append(Printer(self.names, "self").type(value))
            else:
                inputs.append(self.type(value))
        return f"({', '.join(inputs)}){self.output(signature['output'])}"

    def function(self, function: Json) -> str:
        header, generics = function["header"], function["generics"]
        keywords = "".join(f"{word} " for word in ("async", "unsafe") if header[f"is_{word}"])
        return f"{keywords}fn{self.parameters(generics)}{self.signature(function['sig'])}{self.where(generics)}"
