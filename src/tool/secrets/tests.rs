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
        r#"ab/c+d \xc3\xb6"=9"#,
        "ab/c+d ö&quot;=9",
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

#[test]
fn an_ambiguous_name_counts_unless_its_value_is_words_or_a_path() {
    let ordinary = ["ethereum", "customer_id", "customerId", "PLATFORM", "reports/2026-01.csv", "<|endoftext|>"];
    for value in ordinary {
        for name in ["key", "token", "join_key", "eos_token", "CACHE_KEY", "S3_KEY"] {
            assert!(!find::is_credential(name, value), "{name}={value}");
        }
        for name in ["api_key", "APIKEY", "accessToken", "secret_key", "password", "SHOP_TOKEN", "AUTH_HEADER"] {
            assert!(find::is_credential(name, value), "{name}={value}");
        }
    }
    for value in ["sk_9f8a7c1e", "open-sesame", "918273645501", "wJalrXUtnFEMI/bPxRfi", "qwhdkzpalxmcnvbe"] {
        assert!(find::is_credential("key", value), "{value}");
    }

    let mut secrets = with_variables(&[("SHOP_KEY", "opensesame")]);
    secrets.add_url("https://shop.test/?key=user_profile");
    secrets.add_arguments(&["--key", "description"].map(String::from));
    assert_eq!(
        secrets.hide_in_data("opensesame user_profile description".into()),
        "${SHOP_KEY} user_profile description"
    );
}

#[test]
fn a_credential_that_is_json_is_hidden_whole_and_by_its_fields() {
    let account = json!({"type": "service_account", "private_key": "first-9f8a\nsecond-7c1e"});
    let secrets = with_variables(&[
        ("CREDENTIALS", &format!("{account:#}")),
        ("API_KEYS", r#"["plum-4711", "pear-4712"]"#),
        ("CONFIG", r#"{"tenant": "acme-corp", "db": {"password": "opensesame", "url": "pg://a:in-a-login@db"}}"#),
    ]);
    assert_eq!(secrets.hide_in_data(json!({"loaded": account})), json!({"loaded": "${CREDENTIALS}"}));
    let parts = json!([account["private_key"], "service_account pear-4712 acme-corp opensesame in-a-login"]);
    let hidden = json!(["${CREDENTIALS}", "service_account ${API_KEYS} acme-corp ${CONFIG} [redacted]"]);
    assert_eq!(secrets.hide_in_data(parts), hidden);
    assert!(!format!("{secrets:?}").contains("9f8a"));
}

#[test]
fn a_login_or_a_header_is_found_in_arguments_scripts_and_variables() {
    let commands: [&[&str]; 7] = [
        &["-u", "ann:opensesame"],
        &["-uann:opensesame"],
        &["--user=ann:opensesame"],
        &["-c", "curl -s -u 'ann:opensesame' https://shop.test"],
        &["-c", "curl -u ann:opensesame; echo"],
        &["-c", r#"curl -H "Authorization: Bearer opensesame" https://shop.test"#],
        &["-c", "psql postgres://ann:opensesame@db"],
    ];
    let of_arguments = |arguments: &[&str]| {
        let mut secrets = Secrets::default();
        secrets.add_arguments(&arguments.iter().map(|&argument| argument.to_owned()).collect::<Vec<_>>());
        secrets
    };
    let variables = ["Bearer opensesame", "Authorization: Bearer opensesame"];
    let variables = variables.map(|value| with_variables(&[("AUTH_HEADER", value)]));
    for (case, secrets) in commands.map(of_arguments).iter().chain(&variables).enumerate() {
        assert_ne!(secrets.hide_in_data("opensesame".into()), "opensesame", "case {case}");
    }
    assert!(
        of_arguments(&["-u", "www-data:www-data", "-u", "redis://cache.test", "-u", "script.py"]).in_data.is_empty()
    );
}
