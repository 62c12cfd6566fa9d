use serde_json::json;

use super::*;

fn with_variables(variables: &[(&str, &str)]) -> Secrets {
    let mut secrets = Secrets::default();
    for (name, value) in variables {
        secrets.add_variable(name, value, SHORTEST_VARIABLE);
    }
    secrets
}

#[test]
fn a_name_says_whether_its_value_is_a_credential() {
    let credentials = "API_KEY apiKey X-Api-Key APIKEY GH_TOKEN2 PGPASSWORD DB_PASS client_secret Authorization Cookie";
    for name in credentials.split(' ') {
        assert!(find::names_credential(name), "{name}");
    }
    for name in "TENANT STAGE KEYWORD TOKENIZER AUTHOR AUTH_DOMAIN TURKEY SORT_KEY pageToken KEY_FILE PWD".split(' ') {
        assert!(!find::names_credential(name), "{name}");
    }
}

#[test]
fn data_loses_only_secrets_and_an_error_every_variable() {
    let secrets = with_variables(&[
        ("SHOP_KEY", "plum-4711"),
        ("PIN_TOKEN", "1234567890"),
        ("SHORT_KEY", "granted"),
        ("TENANT", "acme-corp"),
        ("DATABASE", "postgres://ann:s3cr%40t-pw@db/shop"),
    ]);
    let data = json!({"plum-4711": ["?k=plum-4711", 1_234_567_890, 12.5], "granted": "acme-corp s3cr@t-pw db/shop"});
    let hidden =
        json!({"${SHOP_KEY}": ["?k=${SHOP_KEY}", "${PIN_TOKEN}", 12.5], "granted": "acme-corp [redacted] db/shop"});
    assert_eq!(secrets.hide_in_data(data), hidden);
    assert_eq!(secrets.hide("acme-corp granted plum-4711".to_owned()), "${TENANT} ${SHORT_KEY} ${SHOP_KEY}");
}

#[test]
fn a_secret_is_hidden_however_it_is_escaped() {
    let secrets = with_variables(&[("KEY", "ab/c+d ö\"=9")]);
    let spellings = [
        "ab%2Fc%2Bd%20%C3%B6%22%3D9",
        "ab/c%2bd+%c3%b6%22%3d9",
        "ab%252Fc%252Bd%2520%25C3%25B6%2522%253D9",
        r#"ab\/c+d \u00f6\"\u003D9"#,
        r#"ab\\/c+d \\u00f6\\\"=9"#,
    ];
    for spelling in spellings {
        assert_eq!(secrets.hide_in_data(format!("%<{spelling}>\\").into()), "%<${KEY}>\\", "{spelling}");
    }
}

#[test]
fn a_value_is_hidden_when_split_into_lines_or_cut() {
    let secrets =
        with_variables(&[("A", "plum-4711"), ("B", "plum-4711-longer"), ("C", "first/line\nsecond line"), ("D", "on")]);
    let text = r"plum-4711-longer on first/line\nsecond line, > second line";
    assert_eq!(secrets.hide(text.to_owned()), "${B} on ${C}, > ${C}");
    assert_eq!(secrets.hide_in_piece(b"m-4711 and plum-4711 and plum-47"), "and ${A} and");
}

#[test]
fn a_place_makes_a_secret_of_any_value() {
    let mut secrets = Secrets::default();
    secrets.add_url("https://ann:in-a-login@shop.test/acme-corp/{{ path }}?api_key=in-a-query&env=production");
    secrets.add_header("Authorization", "Bearer ${CARGO_PKG_DESCRIPTION} {{ user_token }}");
    secrets.add_header("Cookie", "session=in-a-cookie");
    secrets.add_header("Accept", "application/json");
    let arguments =
        ["--token", "an-argument", "--key=an-option", "--stage", "production", "sorted(key=by_the_date) # x"];
    secrets.add_arguments(&arguments.map(String::from));

    let hide = |text: &str| secrets.hide_in_data(text.into());
    for secret in ["in-a-login", "YW5uOmluLWEtbG9naW4=", "in-a-query", "in-a-cookie", "an-argument", "an-option"] {
        assert_eq!(hide(secret), REDACTED, "{secret}");
    }
    assert_eq!(hide(env!("CARGO_PKG_DESCRIPTION")), "${CARGO_PKG_DESCRIPTION}");
    let ordinary = "acme-corp production user_token application/json by_the_date)";
    assert_eq!(hide(ordinary), ordinary);
}
