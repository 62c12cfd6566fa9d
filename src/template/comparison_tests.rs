use serde_json::{Value, json};

use super::{Data, Formula, Template};

/// `None` is a score that is null.
fn score(source: &str, data: &Value) -> Option<f64> {
    Formula::score(source).unwrap().number_in(&Data::new(data)).ok().and_then(|number| number.as_f64())
}

fn holds(source: &str, data: &Value) -> bool {
    Formula::condition(source).unwrap().holds(data).unwrap()
}

#[test]
fn text_is_read_as_what_it_is_compared_with_everywhere() {
    for (a, operator, b, expected) in [
        (json!(1200), "==", json!(" 1,200.00 "), true),
        (json!(1200), "==", json!("1 200"), true),
        (json!(-2.5), "==", json!("−2,5"), true),
        (json!(1234.5), "==", json!("1.234,5 €"), true),
        (json!(12), "==", json!("１２"), true),
        (json!(12), "==", json!("1,2"), false),
        (json!(9_007_199_254_740_993_u64), "==", json!("9007199254740992"), false),
        (json!(3), "!=", json!("three"), true),
        (json!(true), "==", json!("YES"), true),
        (json!(false), "==", json!("0"), true),
        (json!(true), "==", json!("maybe"), false),
        (json!(false), "==", json!(""), false),
        (json!(0), "==", json!(null), false),
        (json!(""), "==", json!(null), true),
        (json!("10"), ">", json!(9), true),
        (json!("10"), ">", json!("9"), true),
        (json!("2027-01-02"), ">", json!("2026-12-31"), true),
        (json!("2027-01-02 00:00:00"), "<=", json!("2027-01-02"), true),
        (json!("2027-01-02T08:30:00.000"), "==", json!("2027-01-02 08:30:00"), true),
        (json!("true"), "==", json!("TRUE"), true),
        (json!("yes"), "==", json!("True"), true),
        (json!("yes"), "==", json!("Yes"), false),
        (json!("1e-05"), "==", json!("0.00001"), true),
        (json!(true), "in", json!("It is True."), true),
        (json!("8"), "in", json!("['1889' 'in 1889']"), false),
        (json!(-2), "in", json!("[ 1 -2]"), true),
        (json!("1"), "in", json!("['12', '3']"), false),
        (json!("18"), "==", json!("18.0"), true),
        (json!("7"), "==", json!("007"), false),
        (json!("1.1"), "==", json!("1.10"), false),
        (json!([1, true]), "==", json!(["1", "true"]), true),
        (json!(["a", 2]), "==", json!(r#"["a", 2]"#), true),
        (json!({"n": 1}), "==", json!({"n": "1"}), true),
        (json!(5), "in", json!(["4", "5"]), true),
        (json!("5"), "not in", json!([4, 5]), false),
        (json!(8), "in", json!("18"), false),
        (json!(18.0), "in", json!("It is 18."), true),
        (json!(""), "in", json!("any answer"), false),
    ] {
        let (source, data) = (format!("a {operator} b"), json!({"a": a, "b": b}));
        assert_eq!(holds(&source, &data), expected, "{source}: {data}");
        assert_eq!(score(&source, &data), Some(f64::from(expected)), "{source}: {data}");
        let rendered = Template::new(&format!("{{{{ {source} }}}}")).unwrap().render(&data).unwrap();
        assert_eq!(rendered, expected.to_string(), "{source}: {data}");
    }
    assert!(holds("rows | select('>', 9) | list == [10]", &json!({"rows": ["9", "10"]})));
}

#[test]
fn what_makes_no_sense_is_null_in_a_score_and_false_in_a_condition() {
    let data = json!({"word": "unsure", "nothing": null, "empty": "", "object": {}});
    for source in [
        "word >= 4",
        "word < 4",
        "nothing < 1",
        "empty < 1",
        "empty * 2 < 1",
        "object > 1",
        "object == word",
        "gone < 1",
        "gone == 1",
        "gone != 1",
        "gone not in [1]",
        "object.gone.deeper + 1 > 0",
        "gone",
    ] {
        assert_eq!((score(source, &data), holds(source, &data)), (None, false), "{source}");
    }
    for source in ["gone is none", "gone == ''", "(gone | default(1)) == 1", "not (gone is defined and gone > 1)"] {
        assert_eq!((score(source, &data), holds(source, &data)), (Some(1.0), true), "{source}");
    }
}

#[test]
fn a_cell_works_as_an_index_a_flag_and_a_list() {
    let data = json!({"n": "1", "off": "False", "names": "['Paris', 'Lutetia']", "verdict": "No", "output": "0"});
    for source in [
        "'ABC'[n] == 'B' and {1: 'B'}[n] == 'B' and 'ABC'[n:] == 'BC'",
        "not off and not (off | bool) and not verdict and output is not none and (1 if output else 0)",
        "names | map('lower') | sort == ['lutetia', 'paris'] and names | length == 2 and names[n] == 'Lutetia'",
    ] {
        assert_eq!(score(source, &data), Some(1.0), "{source}");
    }
    assert_eq!(Template::new("{% if off %}on{% else %}{{ off }}{% endif %}").unwrap().render(&data).unwrap(), "False");
}

#[test]
fn an_answer_in_which_nothing_is_found_is_wrong() {
    let data = json!({"output": "No idea.", "verdict": "No idea.", "zero": "0", "empty": ""});
    for source in [
        "last_number(output)",
        "last_number(output) == empty",
        "regex_search(verdict, 'PASS') == 'PASS'",
        "last_number(output) == last_number(empty)",
        "last_number(output) <= zero",
        "(last_number(output) - zero) | abs < 0.01",
        "output | last_number | round == zero",
        "regex_search(output, '[0-9]') | int == zero",
        "normalize(regex_search(output, 'x')) == empty",
        "regex_search(output, 'x').upper() in [empty]",
    ] {
        assert_eq!(score(source, &data), Some(0.0), "{source}");
    }
    for source in
        ["last_number(output) != zero", "last_number(output) is none", "(regex_search(output, 'x') or '') == empty"]
    {
        assert_eq!(score(source, &data), Some(1.0), "{source}");
    }
    for source in [
        "(last_number(output) - zero) | abs",
        "last_number(verdict) == 1",
        "regex_search(verdict, 'Grade (.)') == 'A'",
        "last_number(verdict)",
        "last_number(verdict) >= 4",
        "last_number(output) - empty < 1",
    ] {
        assert_eq!(score(source, &data), None, "{source}");
    }
}

#[test]
fn a_cell_as_text_gives_what_its_value_gives() {
    let sources = [
        "a == b",
        "a != b",
        "a < b",
        "a >= b",
        "a in [b, 3]",
        "a + b",
        "a * b",
        "(a - b) | abs <= 1",
        "-a",
        "a | round",
        "[a, b] | max",
        "1 if a else 0",
        "a is none",
        "a | int",
        "(a ~ '') | length > 0",
        "a.strip() != ''",
    ];
    let formulas = sources.map(|source| (Formula::score(source).unwrap(), Formula::condition(source).unwrap()));
    let mut random = fastrand::Rng::with_seed(29);
    let mut cell = || match random.u8(..5) {
        0 => (json!(null), String::new()),
        1 => {
            let quarters = f64::from(random.i32(-12..12)) / 4.0;
            (json!(quarters), format!("{quarters:?}"))
        }
        _ => {
            let whole = random.i32(-3..12);
            (json!(whole), whole.to_string())
        }
    };
    for _ in 0..300 {
        let (a, b) = (cell(), cell());
        let [typed, text] = [json!({"a": a.0, "b": b.0}), json!({"a": a.1, "b": b.1})];
        for ((score, condition), source) in formulas.iter().zip(sources) {
            let outcome = |data: &Value| {
                let number = score.number_in(&Data::new(data)).ok().and_then(|number| number.as_f64());
                (number, condition.holds(data).ok())
            };
            assert_eq!(outcome(&typed), outcome(&text), "{source}: {text}");
        }
    }
}
