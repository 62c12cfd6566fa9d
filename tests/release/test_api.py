"""The guard of the Rust API, on a small crate that is written by hand in rustdoc's format."""

import pytest

import api
import listing

NO_GENERICS = {"params": [], "where_predicates": []}


class Crate:
    """`demo`, whose items are defined in a private module and re-exported at the root."""

    def __init__(self):
        self.document = {"format_version": max(api.FORMAT_VERSIONS), "root": 0, "index": {}, "paths": {}}
        self.root = self.add("demo", module={"items": []})
        self.usage = self.export(self.add_struct("Usage"))
        self.tokens = self.add_field(self.usage, "tokens")
        self.stop = self.add("Stop", enum=self.definition(variants=[], has_stripped_variants=False))
        self.export(self.stop)
        self.add_variant("End")
        trait = self.definition(items=[], bounds=[], is_unsafe=False, is_dyn_compatible=True)
        self.store = self.export(self.add("Store", trait=trait))
        self.load = self.add_method("load", has_body=False)
        self.flush = self.add_method("flush", has_body=True)
        self.total = self.export(self.add_function("total"))
        self.document["paths"]["1000"] = {"path": ["core", "marker", "Send"]}
        send = self.definition(
            trait={"id": 1000, "args": None}, items=[], blanket_impl=None, is_negative=False, is_synthetic=True
        )
        self.send = self.add(None, impl={"for": self.type_of(self.usage), **send})

    def add(self, name, **inner):
        key = len(self.document["index"])
        item = {"id": key, "name": name, "attrs": [], "inner": inner}
        self.document["index"][str(key)] = item
        self.document["paths"][str(key)] = {"path": ["demo", "private", name]}
        return item

    def definition(self, **details):
        return {"generics": NO_GENERICS, "impls": [], **details}

    def type_of(self, item):
        return {"resolved_path": {"id": item["id"], "args": None}}

    def export(self, item, name=None):
        use = self.add(None, use={"name": name or item["name"], "id": item["id"], "is_glob": False})
        self.root["inner"]["module"]["items"].append(use["id"])
        return item

    def add_struct(self, name):
        return self.add(name, struct=self.definition(kind={"plain": {"fields": [], "has_stripped_fields": False}}))

    def add_field(self, struct, name):
        field = self.add(name, struct_field={"primitive": "u64"})
        struct["inner"]["struct"]["kind"]["plain"]["fields"].append(field["id"])
        return field

    def add_variant(self, name):
        self.stop["inner"]["enum"]["variants"].append(self.add(name, variant={"kind": "plain"})["id"])

    def add_function(self, name, has_body=True):
        signature = {"inputs": [["usage", self.type_of(self.usage)]], "output": {"primitive": "u64"}}
        header = {"is_const": False, "is_async": False, "is_unsafe": False}
        return self.add(name, function=self.definition(sig=signature, header=header, has_body=has_body))

    def add_method(self, name, has_body):
        method = self.add_function(name, has_body)
        self.store["inner"]["trait"]["items"].append(method["id"])
        return method

    def release(self):
        self.released = {line.text for line in api.Api(self.document, set()).lines()}

    def breakages(self):
        return "\n".join(listing.breakages(self.released, list(api.Api(self.document, self.released).lines())))


@pytest.fixture
def crate():
    crate = Crate()
    crate.release()
    return crate


def test_a_line_has_public_paths_and_no_names_of_parameters(crate):
    assert "demo::total fn(demo::Usage) -> u64" in crate.released


def test_a_removed_function_breaks(crate):
    crate.root["inner"]["module"]["items"].pop()
    assert crate.breakages() == "gone or changed: demo::total fn(demo::Usage) -> u64"


def test_a_changed_type_breaks(crate):
    crate.tokens["inner"]["struct_field"] = {"primitive": "u32"}
    assert "gone or changed: demo::Usage.tokens field: u64" in crate.breakages()


def test_a_lost_auto_trait_breaks(crate):
    crate.send["inner"]["impl"]["is_negative"] = True
    assert crate.breakages() == "gone or changed: demo::Usage impl std::marker::Send"


def test_a_new_required_method_breaks(crate):
    crate.add_method("erase", has_body=False)
    assert "added: demo::Store::erase" in crate.breakages()


def test_a_lost_default_breaks(crate):
    crate.flush["inner"]["function"]["has_body"] = False
    assert crate.breakages() == "gone or changed: demo::Store::flush has a default"


def test_a_new_variant_or_field_breaks_an_exhaustive_type(crate):
    crate.add_variant("Length")
    crate.add_field(crate.usage, "cached")
    assert "added: demo::Stop::Length" in crate.breakages()
    assert "added: demo::Usage.cached" in crate.breakages()


def test_a_first_private_field_breaks(crate):
    crate.usage["inner"]["struct"]["kind"]["plain"]["has_stripped_fields"] = True
    assert "demo::Usage is exhaustive" in crate.breakages()


def test_a_non_exhaustive_type_may_grow_only_if_it_was_released_so(crate):
    crate.stop["attrs"].append("non_exhaustive")
    crate.usage["attrs"].append("non_exhaustive")
    assert "demo::Stop is exhaustive" in crate.breakages()
    assert "demo::Usage is exhaustive" in crate.breakages()
    crate.release()
    crate.add_variant("Length")
    crate.add_field(crate.usage, "cached")
    assert crate.breakages() == ""


def test_compatible_changes_pass(crate):
    crate.add_method("erase", has_body=True)
    crate.load["inner"]["function"]["has_body"] = True
    crate.add_field(crate.export(crate.add_struct("Price")), "input")
    crate.export(crate.usage, name="Count")
    crate.total["inner"]["function"]["sig"]["inputs"][0][0] = "renamed"
    crate.document["paths"][str(crate.usage["id"])]["path"][1] = "moved"
    assert crate.breakages() == ""


def test_a_feature_keeps_those_that_it_enables():
    def lines(**table):
        return list(api.features({"features": table}))

    released = {line.text for line in lines(cli=["job", "dep:clap"], job=["sim"], sim=[])}
    broken = listing.breakages(released, lines(cli=["job", "sim"], job=[], sim=[]))
    assert broken == ["gone or changed: feature job enables sim"]


def test_an_unknown_format_is_named(crate):
    crate.document["format_version"] = 9999
    with pytest.raises(api.UnknownFormat, match="version 9999"):
        crate.breakages()
