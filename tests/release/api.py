"""Lists the public Rust API, from rustdoc's JSON and Cargo.toml.

What users may lose is a line of its own, such as `is exhaustive` or `has a default`. So gaining it breaks nothing.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from listing import Line
from signatures import Json, Printer, PrivateType, foreign_name, tagged

FORMAT_VERSIONS = {57}
AUTO_TRAITS = {"std::marker::Send", "std::marker::Sync", "std::marker::Unpin"}
# Derives add these, and stable Rust cannot name them.
UNSTABLE_TRAITS = {"std::marker::StructuralPartialEq", "std::clone::TrivialClone"}


class UnknownFormat(Exception):
    pass


def features(manifest: Json) -> Iterator[Line]:
    table = manifest["features"]
    for name in table:
        yield Line(f"feature {name}")
        pending = [name]
        while pending:
            enabled = [other for other in table[pending.pop()] if other in table]
            yield from (Line(f"feature {name} enables {other}") for other in enabled)
            pending += enabled


class Api:
    def __init__(self, document: Json, released: set[str]) -> None:
        version = document.get("format_version")
        if version not in FORMAT_VERSIONS:
            raise UnknownFormat(
                f"rustdoc wrote version {version} of its JSON format, and api.py knows {sorted(FORMAT_VERSIONS)}. "
                "Use the Rust of `rust-version` in Cargo.toml, or adapt api.py and add the version to FORMAT_VERSIONS."
            )
        self.index: dict[int, Json] = {int(key): item for key, item in document["index"].items()}
        self.public_paths: dict[int, list[str]] = defaultdict(list)
        root = self.index[document["root"]]
        self.find_paths(root, root["name"])

        names = {int(key): foreign_name(summary["path"]) for key, summary in document["paths"].items()}
        # An item with several paths goes by a released one, so that a new re-export changes no signature.
        released_paths = {line.partition(" ")[0] for line in released}
        for key, paths in self.public_paths.items():
            names[key] = min(released_paths.intersection(paths) or paths)
        self.printer = Printer(names)

    def find_paths(self, module: Json, prefix: str) -> None:
        for item in self.items(module["inner"]["module"]["items"]):
            name, key = item["name"], item["id"]
            if use := item["inner"].get("use"):
                name, key = use["name"], use["id"]
                if use["is_glob"]:
                    self.find_paths(self.index[key], prefix)
                    continue
            self.public_paths[key].append(f"{prefix}::{name}")
            if key in self.index and "module" in self.index[key]["inner"]:
                self.find_paths(self.index[key], f"{prefix}::{name}")

    def items(self, keys: list[int | None]) -> list[Json]:
        """Private and hidden items are not in the index."""
        return [self.index[key] for key in keys if key in self.index]

    def lines(self) -> Iterator[Line]:
        for key, paths in self.public_paths.items():
            for path in paths:
                if key in self.index:
                    yield from self.item(path, self.index[key], self.printer)
                else:
                    yield Line(f"{path} is re-exported")
        for item in self.index.values():
            impl = item["inner"].get("impl")
            if impl and impl["trait"]:
                # rustdoc keeps an impl for `Mutex<Private>`, which no user can name.
                with suppress(PrivateType):
                    yield from self.trait_impl(impl)

    def item(self, path: str, item: Json, printer: Printer, breaks: str | None = None) -> Iterator[Line]:
        match tagged(item["inner"]):
            case "function", function:
                yield Line(f"{path} {printer.function(function)}", breaks)
                if function["header"]["is_const"]:
                    yield Line(f"{path} is const")
            case (("struct" | "enum") as kind, definition):
                generics = definition["generics"]
                yield Line(f"{path} {kind}{printer.parameters(generics)}{printer.where(generics)}")
                yield from self.variants(path, item) if kind == "enum" else self.fields(path, item)
                yield from self.methods(path, definition)
            case "variant", _:
                yield Line(f"{path} variant", breaks)
                yield from self.fields(path, item)
            case "struct_field", value:
                yield Line(f"{path} field: {printer.type(value)}", breaks)
            case "trait", trait:
                yield from self.trait(path, trait)
            case (("constant" | "assoc_const" | "static") as kind, constant):
                yield Line(f"{path} {kind.removeprefix('assoc_')}: {printer.type(constant['type'])}", breaks)
            case "type_alias", alias:
                yield Line(f"{path} type{printer.parameters(alias['generics'])} = {printer.type(alias['type'])}")
            case "assoc_type", associated:
                bounds = f": {printer.bounds(associated['bounds'])}" if associated["bounds"] else ""
                yield Line(f"{path} type{printer.parameters(associated['generics'])}{bounds}", breaks)
            case (("module" | "macro") as kind, _):
                yield Line(f"{path} {kind}")
            case kind, _:
                raise ValueError(f"{path} is an item of an unknown kind: {kind}")

    def variants(self, path: str, item: Json) -> Iterator[Line]:
        enum = item["inner"]["enum"]
        exhaustive = f"{path} is exhaustive"
        if "non_exhaustive" not in item["attrs"] and not enum["has_stripped_variants"]:
            yield Line(exhaustive)
        for variant in self.items(enum["variants"]):
            yield from self.item(f"{path}::{variant['name']}", variant, self.printer, breaks=exhaustive)

    def fields(self, path: str, item: Json) -> Iterator[Line]:
        """Of a struct or a variant."""
        _, definition = tagged(item["inner"])
        match tagged(definition["kind"]):
            case _, None:
                shape, keys, has_private = "a unit", [], False
            case "tuple", keys:
                shape, has_private = "a tuple", None in keys
            case _, named:
                shape, keys, has_private = "a record", named["fields"], named["has_stripped_fields"]
        exhaustive = f"{path} is exhaustive, as {shape}"
        if "non_exhaustive" not in item["attrs"] and not has_private:
            yield Line(exhaustive)
        for field in self.items(keys):
            yield from self.item(f"{path}.{field['name']}", field, self.printer, breaks=exhaustive)

    def methods(self, path: str, definition: Json) -> Iterator[Line]:
        for item in self.items(definition["impls"]):
            impl = item["inner"]["impl"]
            if impl["trait"]:
                continue
            printer = self.printer.within(impl)
            condition = ""
            if definition["generics"]["params"]:
                condition = f" in impl {printer.self_type}{printer.where(impl['generics'])}"
            for member in self.items(impl["items"]):
                for line in self.item(f"{path}::{member['name']}", member, printer):
                    yield Line(line.text + condition)

    def trait(self, path: str, trait: Json) -> Iterator[Line]:
        printer, generics = self.printer, trait["generics"]
        keyword = "unsafe trait" if trait["is_unsafe"] else "trait"
        supertraits = f": {printer.bounds(trait['bounds'])}" if trait["bounds"] else ""
        header = f"{path} {keyword}{printer.parameters(generics)}{supertraits}{printer.where(generics)}"
        yield Line(header)
        if trait["is_dyn_compatible"]:
            yield Line(f"{path} is dyn compatible")
        for member in self.items(trait["items"]):
            member_path = f"{path}::{member['name']}"
            kind, details = tagged(member["inner"])
            if details[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]:
                yield Line(f"{member_path} has a default")
                yield from self.item(member_path, member, printer)
            else:
                yield from self.item(member_path, member, printer, breaks=header)

    def trait_impl(self, impl: Json) -> Iterator[Line]:
        if impl["blanket_impl"] or impl["is_negative"]:
            return
        printer = self.printer.within(impl)
        trait = printer.path(impl["trait"])
        if trait in UNSTABLE_TRAITS or (impl["is_synthetic"] and trait not in AUTO_TRAITS):
            return
        header = f"{printer.self_type} impl {trait}{printer.where(impl['generics'])}"
        yield Line(header)
        for member in self.items(impl["items"]):
            if associated := member["inner"].get("assoc_type"):
                yield Line(f"{header} has {member['name']} = {printer.type(associated['type'])}")
