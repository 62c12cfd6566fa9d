//! Where credentials stand: under a name that says so, in a URL, or in a header.

/// A name with a word that ends in one of these holds a credential, as `API_KEY` and `PGPASSWORD` do.
const ENDINGS: [&str; 10] =
    ["key", "keys", "token", "tokens", "secret", "secrets", "credential", "credentials", "password", "passwd"];
/// So does a name whose last word is one of these. `AUTH_DOMAIN` does not.
const LAST_WORDS: [&str; 9] =
    ["auth", "authorization", "authorisation", "authentication", "cookie", "pass", "passphrase", "pat", "pwd"];
const ORDINARY_WORDS: [&str; 6] = ["donkey", "hockey", "jockey", "monkey", "turkey", "whiskey"];
/// A key or a token of one of these kinds is ordinary data, as `SORT_KEY` is.
const ORDINARY_KINDS: [&str; 10] =
    ["continuation", "foreign", "group", "idempotency", "object", "order", "page", "partition", "project", "sort"];
/// A name that ends in one of these says where a credential is, as `KEY_FILE` does.
const PLACES: [&str; 3] = ["dir", "file", "path"];

/// Whether a variable, parameter or header of this name holds a credential.
pub(super) fn names_credential(name: &str) -> bool {
    let words = words(name);
    let Some(last) = words.last().map(String::as_str) else { return false };
    // The shell's current folder.
    if name == "PWD" || PLACES.contains(&last) {
        return false;
    }
    let says_credential = |(position, word): (usize, &String)| {
        let is_ordinary = ORDINARY_WORDS.contains(&word.as_str())
            || (word == "key" || word == "token") && position > 0 && ORDINARY_KINDS.contains(&&*words[position - 1]);
        !is_ordinary && ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    LAST_WORDS.contains(&last) || words.iter().enumerate().any(says_credential)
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

/// The values of the parameters in a query or a connection string that are named like credentials.
pub(super) fn credential_parameters(text: &str) -> impl Iterator<Item = &str> {
    let pairs = text.split(['?', '&', ';', ' ']).filter_map(|pair| pair.split_once('='));
    pairs.filter(|(name, _)| names_credential(name)).map(|(_, value)| value)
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
