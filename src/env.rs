//! Environment variables, and text that names them.

/// `text` with each `${VAR}` replaced by that environment variable. The error is a sentence that
/// names the missing one.
pub(crate) fn expand_env(text: &str) -> Result<String, String> {
    replace_variables(text, variable)
}

/// The value of an environment variable that must be set.
pub(crate) fn variable(name: &str) -> Result<String, String> {
    #[cfg(all(test, feature = "server"))]
    if let Some(value) = crate::simulation::variable(name) {
        return Ok(value);
    }
    // The error's own message would show a value that is not Unicode.
    std::env::var(name).map_err(|error| match error {
        std::env::VarError::NotPresent => format!("the environment variable `{name}` is not set"),
        std::env::VarError::NotUnicode(_) => format!("the environment variable `{name}` is not valid Unicode"),
    })
}

/// `text` with each `${NAME}` replaced by what `replace` gives for it. Any other `$` stays, and what
/// is put in is not searched again.
pub(crate) fn replace_variables(
    text: &str,
    mut replace: impl FnMut(&str) -> Result<String, String>,
) -> Result<String, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let mut pieces = text.split("${");
    let mut replaced = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').filter(|(name, _)| is_name(name)) {
            Some((name, rest)) => replaced.extend([&replace(name)?, rest]),
            None => replaced.extend(["${", piece]),
        }
    }
    Ok(replaced)
}

/// The names that `text` has as `${NAME}`.
pub(crate) fn variables_in(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    let _ = replace_variables(text, |name| {
        names.push(name.to_owned());
        Ok(String::new())
    });
    names
}

/// An optional variable, trimmed. An empty one counts as unset, as in the providers' SDKs.
pub(crate) fn setting(name: &str) -> Option<String> {
    variable(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_variables_are_replaced_and_only_once() {
        let replaced = replace_variables("${A}/$B/${{ c }}/${}/${D", |name| Ok(format!("${{{name}{name}}}")));
        assert_eq!(replaced.unwrap(), "${AA}/$B/${{ c }}/${}/${D");
    }

    #[test]
    fn a_missing_variable_is_named() {
        assert_eq!(expand_env("${PATH}").unwrap(), std::env::var("PATH").unwrap());
        assert_eq!(expand_env("a ${REGIE_UNSET}").unwrap_err(), "the environment variable `REGIE_UNSET` is not set");
    }
}
