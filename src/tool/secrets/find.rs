//! Where credentials stand: under a name that says so, in a URL, or in a header.

/// A name with a word that ends in one of these holds a credential, as `PGPASSWORD` does.
const ENDINGS: [&str; 6] = ["secret", "secrets", "credential", "credentials", "password", "passwd"];
/// So does a name whose last word is one of these. `AUTH_DOMAIN` does not.
const LAST_WORDS: [&str; 11] = [
    "auth",
    "authorization",
    "authorisation",
    "authentication",
    "bearer",
    "cookie",
    "jwt",
    "pass",
    "passphrase",
    "pat",
    "pwd",
];
/// Last words that only say what form a value has, so that `AUTH_HEADER` counts as `AUTH` does.
const FORMS: [&str; 5] = ["header", "headers", "json", "string", "value"];
/// These are also the words for what a table is sorted by, or for a coin.
const AMBIGUOUS_ENDINGS: [&str; 4] = ["key", "keys", "token", "tokens"];
/// A key or a token of one of these kinds is a credential, as `API_KEY` is.
const CREDENTIAL_KINDS: [&str; 17] = [
    "access",
    "account",
    "admin",
    "api",
    "app",
    "auth",
    "bearer",
    "bot",
    "client",
    "encryption",
    "license",
    "master",
    "private",
    "refresh",
    "session",
    "signing",
    "subscription",
];
const ORDINARY_WORDS: [&str; 6] = ["donkey", "hockey", "jockey", "monkey", "turkey", "whiskey"];
/// A key or a token of one of these kinds is ordinary data, as `SORT_KEY` is.
const ORDINARY_KINDS: [&str; 10] =
    ["continuation", "foreign", "group", "idempotency", "object", "order", "page", "partition", "project", "sort"];
/// A name that ends in one of these says where a credential is, as `KEY_FILE` does.
const PLACES: [&str; 3] = ["dir", "file", "path"];
/// Keys are longer than this, and nearly all words are not.
const LONGEST_WORD: usize = 15;

/// What a name says of its value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Meaning {
    Ordinary,
    /// A key or a token, of no stated kind.
    Ambiguous,
    Credential,
}

/// Whether a header, or a variable that the job names, holds a credential whatever its value.
pub(super) fn names_credential(name: &str) -> bool {
    meaning(name) != Meaning::Ordinary
}

/// Whether a parameter, a field or any other variable holds a credential. The value settles an ambiguous name.
pub(super) fn is_credential(name: &str, value: &str) -> bool {
    match meaning(name) {
        Meaning::Ordinary => false,
        // Variables for credentials are conventionally named like `GITHUB_TOKEN`.
        Meaning::Ambiguous => name.ends_with("_TOKEN") || !is_words_or_path(value),
        Meaning::Credential => true,
    }
}

fn meaning(name: &str) -> Meaning {
    let words = words(name);
    let last = words.iter().map(String::as_str).rfind(|word| !FORMS.contains(word)).unwrap_or_default();
    // The shell's current folder.
    if name == "PWD" || PLACES.contains(&last) {
        return Meaning::Ordinary;
    }
    if LAST_WORDS.contains(&last) || words.iter().any(|word| ENDINGS.iter().any(|ending| word.ends_with(ending))) {
        return Meaning::Credential;
    }
    let of_word = |(position, word): (usize, &String)| {
        let start = AMBIGUOUS_ENDINGS.iter().find_map(|ending| word.strip_suffix(ending))?;
        let kind = if start.is_empty() && position > 0 { &words[position - 1] } else { start };
        if ORDINARY_WORDS.contains(&word.as_str()) || ORDINARY_KINDS.contains(&kind) {
            return None;
        }
        let is_credential = CREDENTIAL_KINDS.iter().chain(&ENDINGS).any(|known| kind.ends_with(known));
        Some(if is_credential { Meaning::Credential } else { Meaning::Ambiguous })
    };
    words.iter().enumerate().filter_map(of_word).max().unwrap_or(Meaning::Ordinary)
}

/// Whether a value of which no name says anything has a part that is neither a word nor a date or a small number.
pub(super) fn looks_like_key(value: &str) -> bool {
    let is_plain = |piece: &str| is_word(piece) || piece.len() <= 4;
    !value.split(|character: char| !character.is_alphanumeric()).all(is_plain)
}

/// As `customer_id` and `reports/2026-01.csv` are. Outside a path, words with hyphens may be a passphrase.
fn is_words_or_path(value: &str) -> bool {
    let is_path = value.contains('/');
    let is_number =
        |piece: &str| piece.len() <= if is_path { 8 } else { 4 } && piece.bytes().all(|byte| byte.is_ascii_digit());
    let pieces = || value.split(|character: char| !character.is_alphanumeric());
    (is_path || !value.contains('-'))
        && pieces().any(is_word)
        && pieces().all(|piece| is_word(piece) || is_number(piece))
}

/// Letters in one case or in `camelCase`, and at most one digit after them.
fn is_word(piece: &str) -> bool {
    let letters: Vec<_> = piece.strip_suffix(|last: char| last.is_ascii_digit()).unwrap_or(piece).chars().collect();
    let has_random_case = letters.iter().any(|letter| letter.is_lowercase())
        && letters.windows(2).any(|pair| pair.iter().all(|letter| letter.is_uppercase()));
    (1..=LONGEST_WORD).contains(&letters.len())
        && letters.iter().all(|letter| letter.is_alphabetic())
        && !has_random_case
}

/// The words of `snake_case`, `kebab-case` or `camelCase`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for character in name.chars() {
        if !character.is_alphabetic() || (follows_lowercase && character.is_uppercase()) {
            spaced.push(' ');
        }
        if character.is_alphabetic() {
            spaced.extend(character.to_lowercase());
        }
        follows_lowercase = character.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// The user and the password of each URL in `text` that has them.
pub(super) fn logins(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(['/', '?', ' ']).next()?;
        authority.rsplit_once('@')?.0.split_once(':')
    })
}

/// The names and values of the parameters in a query or a connection string.
pub(super) fn parameters(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(['?', '&', ';', ' ']).filter_map(|pair| pair.split_once('='))
}

/// The name and the value of a line such as `Authorization: Bearer X`.
pub(super) fn header(line: &str) -> Option<(&str, &str)> {
    line.split_once(": ").filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_')))
}

/// The user and the password in `argument`, if it or the `option` before it is one such as curl's `-u`.
pub(super) fn login_argument<'a>(option: &str, argument: &'a str) -> Option<(&'a str, &'a str)> {
    let login = ["-u", "-U", "--user", "--proxy-user", "--auth"].iter().find_map(|known| {
        if option == *known {
            return Some(argument);
        }
        let rest = argument.strip_prefix(known)?;
        if known.starts_with("--") { rest.strip_prefix('=') } else { Some(rest) }
    })?;
    // Other programs take a URL there, or a user and a group as in `www-data:www-data`.
    login.split_once(':').filter(|(user, password)| !password.starts_with("//") && user != password)
}

/// The words of a shell's script, roughly: what is in quotes is one word.
pub(super) fn script_words(mut script: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while let Some(first) = script.chars().next() {
        let (word, rest) = match first {
            '"' | '\'' => script[1..].split_once(first),
            _ => script.split_once(|character: char| character.is_whitespace() || character == ';'),
        }
        .unwrap_or((script, ""));
        words.extend(Some(word).filter(|word| !word.is_empty()));
        script = rest;
    }
    words
}

/// The parts of an authorisation header that a server may repeat alone: the token after `Bearer`, or a cookie's value.
pub(super) fn header_parts(value: &str) -> impl Iterator<Item = &str> {
    let after_scheme = value.split_once(' ').filter(|(scheme, rest)| !scheme.contains('=') && !rest.trim().is_empty());
    let words = after_scheme.map_or(value, |(_, rest)| rest).split([' ', ';', ',']);
    words.flat_map(|word| [word, word.split_once('=').map_or("", |(_, value)| value.trim_matches('"'))])
}

/// `template` with a space in place of each `{{ }}` and `{% %}`. What a model fills in is no secret from it.
pub(super) fn without_placeholders(template: &str) -> String {
    let mut text = template.to_owned();
    for (open, close) in [("{{", "}}"), ("{%", "%}")] {
        while let Some(start) = text.find(open) {
            let end = text[start..].find(close).map_or(text.len(), |length| start + length + close.len());
            text.replace_range(start..end, " ");
        }
    }
    text
}
