use serde_json::json;

use super::*;

#[track_caller]
fn render(source: &str, data: Value) -> String {
    Template::new(source).unwrap().render(&data).unwrap()
}

#[track_caller]
fn value(source: &str, x: impl Into<Value>) -> Value {
    Formula::new(source).unwrap().value(&json!({"x": x.into()})).unwrap()
}

fn fields(source: &str) -> Vec<String> {
    Template::new(source).unwrap().paths().map(str::to_owned).collect()
}

#[test]
fn values_are_text_or_json_and_never_templates() {
    let template = Template::new("{{ a }}|{{ b }}|{{ c }}|{{ d }}").unwrap();
    let data = json!({"a": "{{ 7 * 7 }} <&>", "b": [1, "x"], "c": null, "d": true});
    assert_eq!(template.render(&data).unwrap(), r#"{{ 7 * 7 }} <&>|[1,"x"]||true"#);
}

#[test]
fn a_missing_field_is_named_unless_the_template_allows_for_it() {
    for source in ["Visit {{ city }}", "{{ city | upper }}", "{{ city | truncate(9) }}", "{{ city.strip() }}"] {
        let error = Template::new(source).unwrap().render(&json!({})).unwrap_err();
        assert_eq!(error.to_string(), "there is no field `city`");
    }
    let lenient = Template::new("{% if a %}x{% endif %}{{ b | default('y') }}").unwrap();
    assert_eq!(lenient.render(&json!({})).unwrap(), "y");
    assert_eq!(value("[y | upper, y.startswith('a'), last_number(y)]", 0), json!(["", false, null]));
}

#[test]
fn a_field_may_have_the_name_of_a_function() {
    for name in ["range", "dict", "debug", "namespace", "normalize", "self", "loop"] {
        let source = format!("{{{{ {name} }}}}");
        assert_eq!(fields(&source), [name]);
        assert_eq!(render(&source, json!({name: "far"})), "far");
        let error = Template::new(&source).unwrap().render(&json!({})).unwrap_err();
        assert_eq!(error.to_string(), format!("there is no field `{name}`"));
    }
    assert_eq!(render("{% for n in range(range) %}{{ n }}{% endfor %}", json!({"range": 3})), "012");
    assert!(fields("{{ range(2) | list }}").is_empty());
    assert!(!Formula::new("debug").unwrap().holds(&json!({})).unwrap());
}

#[test]
fn only_code_is_read_as_code() {
    let source = "range(1) {# {{ ( #}{% raw %}{{ range(2) }}{% endraw %} {{ '}} \\' range(3)' }} {{ {'a': {'é': 1}} }}";
    assert_eq!(render(source, json!({})), r#"range(1) {{ range(2) }} }} ' range(3) {"a":{"é":1}}"#);
}

#[test]
fn the_subject_of_a_slice_or_a_method_is_a_field() {
    assert_eq!(fields("{{ a[:n] }}{{ b[::-1] }}{{ c.d.strip() }}{{ e[{'k': 1}.k:] }}"), ["a", "b", "c.d", "e", "n"]);
}

#[test]
fn null_is_empty_after_a_filter_too() {
    let filters = "upper lower title capitalize trim string safe e indent(2) replace('o','0') truncate(5) round abs \
                   first last striptags wordwrap urlencode normalize last_number regex_search('.*') filesizeformat join";
    for filter in filters.split_whitespace() {
        assert_eq!(render(&format!("{{{{ x | {filter} }}}}"), json!({"x": null})), "", "{filter}");
    }
    let source = "{{ ['a', x] | join('+') }}|{{ '<%s>' | format(x) }}|{{ [x] | map('upper') | first }}|{{ x.strip() }}";
    assert_eq!(render(source, json!({"x": null})), "a+|<>||");
    assert_eq!(render("{{ x | tojson }} {{ x | int }} {{ x | length }}", json!({"x": null})), "null 0 0");
}

#[test]
fn everyday_jinja_and_python_work() {
    let data = json!({"s": " Ab cd ", "long": "one two three four five", "o": {"k": 1, "items": 2}});
    for (source, expected) in [
        ("{{ s.strip().lower().split(' ') }}", r#"["ab","cd"]"#),
        ("{% for k, v in o.items() %}{{ k }}={{ v }};{% endfor %}{{ o.get('z', 0) }}", "k=1;items=2;0"),
        ("{{ long | truncate(12) }}|{{ long | truncate(9, true, '~') }}", "one two...|one two ~"),
        (
            "{{ long | truncate(length=22, leeway=0) }}|{{ long | truncate(20) }}",
            "one two three four...|one two three four five",
        ),
        ("{{ long | wordcount }} {{ long | wordwrap(10) }}", "5 one two\nthree four\nfive"),
        ("{{ 'ab' | center(5) }}|{{ 'a'.ljust(3, '.') }}|{{ '-7'.zfill(4) }}", "  ab |a..|-007"),
        ("{{ 'a.b.c'.rsplit('.', 1) }}{{ 'a=b'.partition('=')[2] }}{{ 'ab'.removeprefix('a') }}", r#"["a.b","c"]bb"#),
        ("{{ '<b>x</b>' | striptags }} {{ 'a b&' | urlencode }} {{ '<' | e }}", "x a%20b%26 &lt;"),
        ("{{ 'aaa' | replace('a', 'b', 2) }} {{ [o] | join(attribute='k') }} {{ 2.567 | round(1) }}", "bba 1 2.6"),
    ] {
        assert_eq!(render(source, data.clone()), expected, "{source}");
    }
}

#[test]
fn a_value_in_a_url_is_encoded_once() {
    let template =
        Template::escaping("{{ q | urlencode }}", |text| text.replace('%', "%25").replace(' ', "%20").into());
    assert_eq!(template.unwrap().render(&json!({"q": "a b"})).unwrap(), "a%20b");
}

#[test]
fn large_integers_keep_their_digits() {
    assert_eq!(render("{{ x }} {{ x + 1 }}", json!({"x": u64::MAX})), "18446744073709551615 18446744073709551616");
    for digits in ["1234567890".repeat(3), "1234567890".repeat(5)] {
        assert_eq!(render("{{ x | int }}", json!({"x": digits})), digits);
        assert_eq!(value("{'n': [x | int, last_number(x)]}", digits.as_str()), json!({"n": [digits, digits]}));
    }
}

#[test]
fn what_is_too_long_or_too_deep_is_refused_at_a_stated_limit() {
    for (start, end, limit) in [
        ("x + ", "", "500 operators"),
        ("not ", "", "500 operators"),
        ("-", "", "500 operators"),
        ("x if x else ", "", "500 operators"),
        ("", " | trim", "500 operators"),
        ("", ".a", "500 operators"),
        ("", "[0]", "500 operators"),
        ("(", ")", "500 operators"),
        ("{1: ", " }", "50 levels"),
    ] {
        let source = format!("{}x{}", start.repeat(20_000), end.repeat(20_000));
        for error in [Formula::new(&source).unwrap_err(), Template::new(&format!("{{{{ {source} }}}}")).unwrap_err()] {
            assert!(error.to_string().contains(limit), "{start}{end}: {error}");
        }
    }
    let nested = "{% if x %}".repeat(20_000) + &"{% endif %}".repeat(20_000);
    assert!(Template::new(&nested).unwrap_err().to_string().contains("50 levels"));
    let choices = format!("{{% if x %}}{}{{% endif %}}", "{% elif x %}".repeat(20_000));
    assert!(Template::new(&choices).unwrap_err().to_string().contains("the limit is 200"));
}

#[test]
fn all_the_limits_at_once_fit_the_stack() {
    for (start, end) in [("x * ", ""), ("", " | abs"), ("x if x else ", ""), ("- ", ""), ("x and ", "")] {
        let expression = format!("{}{}x{}{}", "(".repeat(48), start.repeat(452), end.repeat(452), ")".repeat(48));
        let source =
            format!("{{% if y %}}{}{{% else %}}{{{{ {expression} }}}}{{% endif %}}", "{% elif y %}".repeat(200));
        assert_eq!(render(&source, json!({"x": 1})), "1");
    }
}

#[test]
fn a_long_flat_template_or_list_is_accepted() {
    assert_eq!(render(&"{{ x }}".repeat(20_000), json!({"x": 1})).len(), 20_000);
    assert_eq!(value(&format!("x in [{}'b']", "-1.5, ".repeat(20_000)), "b"), true);
}

#[test]
fn regex_search_gives_a_group_or_the_match() {
    for (source, expected) in [
        ("x | regex_search('is ([A-D])')", json!("B")),
        (r"regex_search(x, '\\d+')", json!("42")),
        ("regex_search(x, '(is) (?P<letter>.)', 2)", json!("B")),
        ("regex_search(x, '(is) (?P<letter>.)', group='letter')", json!("B")),
        ("regex_search(x, '(is) .', 0)", json!("is B")),
        ("regex_search(x, 'was')", json!(null)),
        ("regex_search(none, '.*')", json!(null)),
    ] {
        assert_eq!(value(source, "It is B, or 42."), expected, "{source}");
    }
    for (source, words) in [("regex_search('a', '(')", "unclosed group"), ("regex_search('a', 'a', 1)", "no group `1`")]
    {
        let error = Formula::new(source).unwrap().holds(&json!({})).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn last_number_reads_numbers_as_people_write_them() {
    for (text, expected) in [
        (json!("3 of them cost 1,234.5 in all"), json!(1234.5)),
        (json!("It is -3"), json!(-3)),
        (json!("She makes $18."), json!(18)),
        (json!("a loss of -$1,200.00."), json!(-1200)),
        (json!("pages 10-12"), json!(12)),
        (json!("1,2,3"), json!(3)),
        (json!("about .5"), json!(0.5)),
        (json!("so...5"), json!(5)),
        (json!(r"\boxed{70{,}000}"), json!(70000)),
        (json!("1.5e3"), json!(1500)),
        (json!(7.0), json!(7)),
        (json!("no number"), json!(null)),
        (json!(null), json!(null)),
    ] {
        assert_eq!(value("last_number(x)", text.clone()), expected, "{text}");
    }
    assert_eq!(value("x | last_number == 18", "18.0"), true);
}

#[test]
fn normalize_drops_case_punctuation_and_extra_space() {
    assert_eq!(value("normalize(x)", "  The “Café’s”\n **door**! "), "the cafés door");
    assert_eq!(value("x | normalize", "-1,000.5."), "-1000.5");
}

fn is_integer_past_64_bits(text: &str) -> bool {
    let is_integer = text.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    is_integer && text.len() >= 20 && text.parse::<i64>().is_err() && text.parse::<u64>().is_err()
}

#[test]
fn fuzz_expressions_and_the_text_that_they_read() {
    let sources = [
        r#"last_number(x) == 1234.5 and normalize(x) != "the end" or x | regex_search("(?P<n>[0-9]+)", "n") == 7"#,
        r#"{% for part in x.split(",") %}{{ part | trim | tojson }} {{ rows[0].a ~ 1 }}{% endfor %}"#,
        "So it costs -$1,234.50, or 3/4 of 1e3: **18**.",
        "One more than fits is 18446744073709551616.",
    ];
    crate::fuzz::fuzz_text(&sources, |text| {
        let data = json!({"x": text, "rows": [{"a": 1}]});
        let number = value("last_number(x)", text);
        match number.as_str() {
            Some(digits) => assert!(is_integer_past_64_bits(digits), "{number}"),
            None => assert!(number.is_number() || number.is_null(), "{number}"),
        }
        assert!(value("normalize(x)", text).is_string());
        let _ = Formula::comparing_loosely(text).map(|formula| formula.value(&data));
        let _ = Template::new(text).map(|template| template.render(&data));
    });
}
