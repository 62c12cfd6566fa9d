//! What each provider is told of a schema, and what comes back.

use serde_json::{Map, Value, json};

use super::output_schema::{Rules, rewrite};
use super::*;
use crate::model::Provider;

fn object(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    json!({"type": "object", "properties": properties, "required": required})
}

fn strict_form(property: Value, rules: Rules) -> Value {
    rewrite(&object(json!({"a": property})), rules).unwrap().format.schema["properties"]["a"].take()
}

fn obstacle(schema: &Value, rules: Rules) -> String {
    rewrite(schema, rules).err().expect("it should have no strict form")
}

#[test]
fn each_provider_keeps_the_constraints_that_it_takes() {
    let bounded = json!({"type": "integer", "minimum": 0, "format": "uint32", "description": "Years."});
    assert_eq!(strict_form(bounded.clone(), Rules::Anthropic), json!({"type": "integer", "description": "Years."}));
    assert_eq!(strict_form(bounded, Rules::OpenAi), json!({"type": "integer", "minimum": 0, "description": "Years."}));
    for rules in [Rules::Anthropic, Rules::OpenAi] {
        let days = json!({"type": "array", "minItems": 1, "items": {"type": "string", "format": "date"}});
        assert_eq!(strict_form(days.clone(), rules), days);
        assert_eq!(strict_form(json!({"type": "string", "pattern": r"\p{L}"}), rules), json!({"type": "string"}));
        assert_eq!(strict_form(json!({"enum": ["a", "b"]}), rules), json!({"type": "string", "enum": ["a", "b"]}));
        let either = json!({"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "null"}]});
        assert_eq!(strict_form(json!({"type": ["string", "null"], "enum": ["a", null]}), rules), either);
        assert_eq!(strict_form(json!({"oneOf": [{"const": "a"}, {"type": "null"}]}), rules), either);
    }
}

#[test]
fn references_are_inlined_unless_they_never_end() {
    let mut schema = object(json!({"home": {"allOf": [{"$ref": "#/$defs/city"}], "description": "Home."}}));
    schema["$defs"] = json!({"city": {"type": "string"}});
    let strict = rewrite(&schema, Rules::OpenAi).unwrap().format.schema;
    assert_eq!(strict["properties"]["home"], json!({"type": "string", "description": "Home."}));

    for endless in [json!({"$ref": "#"}), json!({"$ref": "#/properties/next"})] {
        assert!(obstacle(&object(json!({"next": endless})), Rules::OpenAi).contains("refers to itself"));
    }
}

#[test]
fn a_schema_that_would_be_refused_or_would_lose_answers_is_not_strict() {
    for property in [
        json!({"type": "array"}),
        json!({"type": "array", "items": {}}),
        json!({"type": "object"}),
        json!({"type": "object", "additionalProperties": {"type": "string"}}),
        json!({"enum": [[1]]}),
        json!(true),
    ] {
        for rules in [Rules::Anthropic, Rules::OpenAi] {
            assert!(obstacle(&object(json!({"a": property})), rules).starts_with("`/a"), "{property}");
        }
    }
    let nullable = |count: usize| {
        object(Map::from_iter((0..count).map(|n| (format!("field{n}"), json!({"type": ["string", "null"]})))).into())
    };
    assert!(rewrite(&nullable(12), Rules::Anthropic).is_ok() && rewrite(&nullable(40), Rules::OpenAi).is_ok());
    assert!(obstacle(&nullable(16), Rules::Anthropic).contains("unions"));
}

#[test]
fn only_the_nulls_that_stand_for_a_missing_property_are_removed() {
    let row = json!({"type": "object", "properties": {"note": {"type": "string"}, "n": {"type": ["integer", "null"]}}});
    let strict = rewrite(&object(json!({"rows": {"type": "array", "items": row}})), Rules::OpenAi).unwrap();
    assert_eq!(strict.format.schema["properties"]["rows"]["items"]["required"], json!(["note", "n"]));

    let mut answer = r#"{"rows": [{"note": null, "n": null}, {"note": "null", "n": 123456789012345678901234}]}"#.into();
    strict.format.added_nulls.remove_from(&mut answer);
    assert_eq!(answer, r#"{"rows":[{"n":null},{"note":"null","n":123456789012345678901234}]}"#);
}

#[test]
fn a_model_says_what_its_provider_does_not_enforce() {
    let gaps = |name: &str, api: Api, schema: Value, has_tools: bool| {
        let model = Provider::new(name, api, "http://127.0.0.1").unwrap().model("tiny");
        model
            .not_enforced(&ModelOptions { output_schema: Some(schema), ..ModelOptions::default() }, has_tools)
            .join("; ")
    };
    let person =
        || object(json!({"age": {"type": "integer", "minimum": 0}, "name": {"type": "string", "minLength": 1}}));
    assert_eq!(gaps("a", Api::Anthropic, person(), true), "`minimum` at `/age`; `minLength` at `/name`");
    assert_eq!(gaps("a", Api::OpenAiResponses, person(), true), "`minLength` at `/name`");
    assert_eq!(gaps("openrouter", Api::OpenAiChat, person(), false), "`minLength` at `/name`");
    assert_eq!(gaps("ollama", Api::OpenAiChat, person(), false), "");
    assert!(gaps("a", Api::OpenAiChat, person(), true).contains("use of tools"));
    assert!(gaps("deepseek", Api::OpenAiChat, person(), false).contains("`native_output` is off"));
    assert!(gaps("a", Api::OpenAiResponses, json!({"type": "string"}), false).contains("of an object"));
}

#[test]
fn fuzz_schemas() {
    let schemas = [
        r##"{"type":"object","required":["home"],"properties":{"home":{"allOf":[{"$ref":"#/$defs/city"}]},"days":{
            "type":["array","null"],"minItems":1,"items":{"type":"string","format":"date","pattern":"^a(?=b)"}}},
            "$defs":{"city":{"type":"object","properties":{"name":{"enum":["a",null]},"twin":{"type":"integer"}}}}}"##,
        r##"{"oneOf":[{"properties":{"a":{"const":1}},"required":true},{"$ref":"#/definitions/b"}],"definitions":{"b":{
            "type":"number","minimum":0,"exclusiveMinimum":true,"nullable":true,"items":[{"$ref":"#"}]}}}"##,
    ];
    crate::fuzz::fuzz(&schemas, |bytes| {
        let Ok(mut schema) = serde_json::from_slice::<Value>(bytes) else { return };
        crate::schema::repair::repair(&mut schema);
        let Ok(compiled) = crate::schema::Schema::compile(&schema) else { return };
        let _ = compiled.check(&json!({"home": {"name": "a"}, "days": null}));
        for strict in [Rules::Anthropic, Rules::OpenAi].into_iter().flat_map(|rules| rewrite(&schema, rules)) {
            let mut answer = r#"{"home":{"name":null},"days":[null]}"#.to_owned();
            strict.format.added_nulls.remove_from(&mut answer);
            assert!(serde_json::from_str::<Value>(&answer).is_ok(), "{answer}");
        }
        let tool = ToolSpec { name: "look".into(), description: "Looks.".into(), input_schema: schema };
        for api in [Api::Anthropic, Api::OpenAiChat] {
            tool_schema::rewrite(&mut tool.clone(), api);
        }
    });
}
