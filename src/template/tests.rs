use serde_json::json;

use super::*;

#[track_caller]
fn render(source: &str, data: Value) -> String {
    Template::new(source).unwrap().render(&data).unwrap()
}

#[track_caller]
fn value(source: &str, x: impl Into<Value>) -> Value {
    Formula::new(source).unwrap().value_in(&Data::new(&json!({"x": x.into()}))).unwrap()
}

fn fields(source: &str) -> Vec<String> {
    Template::new(source).unwrap().uses().paths().collect()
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
fn a_name_that_only_a_branch_sets_is_a_field() {
    assert_eq!(
        fields("{% set a = 1 %}{% if b %}{% set c = a %}{% else %}{{ d }}{% endif %}{{ a }}{{ c }}"),
        ["b", "c", "d"]
    );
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
        ("(", ")", "50 levels"),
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
fn nested_comparisons_fit_the_stack() {
    let source = format!("{}x{}", "(1 == ".repeat(49), ")".repeat(49));
    assert_eq!(Formula::score(&source).unwrap().number_in(&Data::new(&json!({"x": 1}))).unwrap(), 1);
}

#[test]
fn rewriting_changes_nothing_that_the_engine_gets_right() {
    let data = json!({"n": 3, "s": "a\"b\\", "rows": [{"k": 1}, {"k": 2}], "pairs": [[1, 2], [3, 4]]});
    let mut engine = Environment::new();
    engine.set_formatter(|out, _, value| Ok(out.write_str(&text::display(value))?));
    for source in [
        "{{ (1 + n) * 2 - (n - 1) }} {{ 2 ** n ** 2 }} {{ -n | abs }} {{ -(n | abs) }} {{ 7 // 2 % n }} {{ 1.5e3 }}",
        "{{ not (n and 0) }} {{ (n or 1) + 1 }} {{ (1 if n else 2) + 1 }} {{ 1 if 0 else 2 if n }} {{ 1 < n <= 3 }}",
        "{{ s ~ '\\n\\u00e9}}' ~ n }} {{ '-' * n }} {{ s[1:] }} {{ rows[0].k }} {{ rows.1['k'] }} {{ (n, 1) }} {{ n is odd }}",
        "a {{- n -}} b\n{%- if n not in [1] %} c {% elif s %}d{% else %}e{% endif -%}\n f{ {# x #}\n\n",
        "{% for a, b in pairs if a > 1 %}{{ loop.index }}{{ b }}{% else %}none{% endfor %}",
        "{% set ns = namespace(sum=0) %}{% for row in rows %}{% set ns.sum = ns.sum + row.k %}{% endfor %}{{ ns.sum }}",
        "{% set t | upper %}x{{ n }}{% endset %}{% with u = t, v = 2 %}{{ u }}{{ v }}{% endwith %}",
        "{% filter trim | replace('a', 'b') %} a {% endfilter %}{{ dict(a=n, **{'b': 1}) }}{{ range(*[1, 3]) | list }}",
        "{{ rows | selectattr('k', '>', 1) | map(attribute='k') | join(',') }}{% raw %}{% if {{% endraw %}",
    ] {
        assert_eq!(render(source, data.clone()), engine.render_str(source, Data::new(&data).0).unwrap(), "{source}");
    }
}

#[test]
fn what_does_not_exist_is_refused_before_it_is_used() {
    for (source, name) in [
        ("0 and x | lenght", "lenght"),
        ("0 and last_numbr(x)", "last_numbr"),
        ("0 and x is nul", "nul"),
        ("x | map('lowr')", "lowr"),
        ("x.strip().lower", "lower()"),
    ] {
        assert!(Formula::condition(source).unwrap_err().to_string().contains(name), "{source}");
    }
    assert!(Formula::score(r"regex_search(x, '(a)\1')").unwrap_err().to_string().contains("back-reference"));
}

#[test]
fn chunks_are_bounded_and_lose_nothing() {
    let mut random = fastrand::Rng::with_seed(29);
    for _ in 0..50 {
        let parts = ["word ", "Größe", "。", ". ", "\n", "\r\n\r\n", "語", "e\u{301}"];
        let text: String = (0..random.usize(..600)).map(|_| parts[random.usize(..parts.len())]).collect();
        let size = random.usize(1..60);
        let pieces: Vec<String> = serde_json::from_value(value(&format!("chunks(x, {size})"), &*text)).unwrap();
        assert!(pieces.iter().all(|piece| (1..=size).contains(&piece.chars().count())), "{size}: {pieces:?}");
        assert_eq!(pieces.concat().replace(char::is_whitespace, ""), text.replace(char::is_whitespace, ""));
    }
    assert_eq!(value("x | chunks(7, overlap=3)", "one two six"), json!(["one two", "two six"]));
    for source in ["chunks('a', 0)", "chunks('a', 5, 5)", "read('a')"] {
        assert!(Formula::new(source).unwrap().value_in(&Data::new(&json!({}))).is_err(), "{source}");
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
        (r"regex_search(x, '\b([A-Z])\b')", json!("B")),
        (r"regex_search(x, '\b' ~ 'or' ~ '\b')", json!("or")),
        ("regex_search(x, 'was')", json!(null)),
        ("regex_search(none, '.*')", json!(null)),
    ] {
        assert_eq!(value(source, "It is B, or 42."), expected, "{source}");
    }
    for (source, words) in [("regex_search('a', '(')", "unclosed group"), ("regex_search('a', 'a', 1)", "no group `1`")]
    {
        let error = Formula::new(source).and_then(|formula| formula.holds(&json!({}))).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_latex_command_in_a_pattern_matches_with_any_number_of_backslashes() {
    for start in [r"\", r"\\", r"\\\\"] {
        let source = format!(r"regex_search(x, '{start}boxed\{{{start}text\{{(.)')");
        assert_eq!(value(&source, r"So \boxed{\text{C}}."), "C", "{source}");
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
        (json!("r = -.45"), json!(-0.45)),
        (json!("about .5"), json!(0.5)),
        (json!("so...5"), json!(5)),
        (json!(r"\boxed{70{,}000}"), json!(70000)),
        (json!(r"$1,\!234,\!567$ or so"), json!(1_234_567)),
        (json!(r"12\,500"), json!(12500)),
        (json!("CHF 12'500"), json!(12500)),
        (json!("8\u{a0}400 km"), json!(8400)),
        (json!("10 000 steps"), json!(10000)),
        (json!("in 2020 105,000"), json!(105_000)),
        (json!("4 750"), json!(4750)),
        (json!("12,5 kg"), json!(12.5)),
        (json!("-1.234,56"), json!(-1234.56)),
        (json!("on 1.2.2027"), json!(2027)),
        (json!("0.5,1.5"), json!(1.5)),
        (json!("差は-15です"), json!(-15)),
        (json!("答えは４２"), json!(42)),
        (json!("down –₹300"), json!(-300)),
        (json!("COVID-19"), json!(19)),
        (json!("it is 24 m^2"), json!(24)),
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
    let different = [
        "3/8", "38", "3:8", "3.8", "3-8", "3,8", ".38", "-38", "<38", "x+1", "x-1", "-b", "a<b", "a>b", "?", "!", "b+",
        "b-", "b", "c#", "c++", "c",
    ];
    let normalized: std::collections::BTreeSet<_> =
        different.map(|text| value("x | normalize", text).to_string()).into();
    assert_eq!(normalized.len(), different.len(), "{normalized:?}");
    for (text, same) in [("**-$12**", "−12"), ("(.5)", "0.5"), ("It's 12!", "its 12"), ("well-known", "wellknown")] {
        assert_eq!(value("x | normalize", text), value("x | normalize", same), "{text}");
    }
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
        let _ = Formula::score(text).map(|formula| formula.number_in(&Data::new(&data)));
        let _ = Template::new(text).map(|template| template.render(&data));
    });
}
