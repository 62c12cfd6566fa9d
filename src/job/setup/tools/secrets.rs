//! The secrets of a whole job. One tool may come across another's, or a provider's, as when a shell prints `.env`.

use crate::env::variables_in;
use crate::job::spec::JobSpec;
use crate::tool::{JobSecrets, Secrets};

/// Other variables of this process are left out: they are no part of the job, and must not change its data.
pub(super) fn of_job(job: &JobSpec) -> JobSecrets {
    let file = &job.file;
    let http_tools = || file.tools.values().filter_map(|tool| tool.http.as_ref());
    let urls = http_tools().map(|http| &http.url).chain(file.mcp.values().filter_map(|server| server.url.as_ref()));
    let urls: Vec<_> = urls.chain(file.providers.values().filter_map(|provider| provider.base_url.as_ref())).collect();
    let headers = http_tools().map(|http| &http.headers).chain(file.mcp.values().map(|server| &server.headers));
    let headers: Vec<_> = headers.flatten().collect();

    let mut secrets = Secrets::of_environment(is_of_built_in_provider);
    let provider_keys = file.providers.values().filter_map(|provider| provider.api_key_env.as_ref());
    for name in provider_keys.chain(file.users.values().map(|user| &user.token_env)) {
        secrets.add_credential_variable(name);
    }
    let mut names: Vec<_> = file.tools.values().filter_map(|tool| tool.env.clone()).flatten().collect();
    names.extend(file.mcp.values().flat_map(|server| server.env.clone()));
    let provider_headers: Vec<_> = file.providers.values().flat_map(|provider| &provider.headers).collect();
    let header_values = headers.iter().chain(&provider_headers).map(|(_, value)| value);
    names.extend(urls.iter().chain(header_values).flat_map(|text| variables_in(text)));
    for name in names {
        secrets.add_job_variable(&name);
    }
    let commands = file.tools.values().map(|tool| &tool.command).chain(file.mcp.values().map(|server| &server.command));
    for command in commands.flatten() {
        secrets.add_arguments(command);
    }
    for (name, value) in provider_headers {
        secrets.add_provider_header(name, value);
    }
    for url in urls {
        secrets.add_url(url);
    }
    for (name, value) in headers {
        secrets.add_header(name, value);
    }
    let with_commands = file.providers.iter().filter(|(_, provider)| provider.api_key_command.is_some());
    JobSecrets::new(secrets, with_commands.map(|(name, _)| name.clone()))
}

fn is_of_built_in_provider(variable: &str) -> bool {
    variable.ends_with("_API_KEY") || variable.ends_with("_AUTH_TOKEN") || variable.starts_with("AWS_")
}
