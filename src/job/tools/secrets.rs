//! The secrets of a whole job. One tool may come across another's, or a provider's, as when a shell prints `.env`.

use std::collections::HashSet;

use crate::env::variables_in;
use crate::job::load::Job;
use crate::tool::Secrets;

/// Other variables of this process are left out: they are no part of the job, and must not change its data.
pub(super) fn of_job(job: &Job) -> Secrets {
    let file = &job.file;
    let http_tools = || file.tools.values().filter_map(|tool| tool.http.as_ref());
    let urls = http_tools().map(|http| &http.url).chain(file.mcp.values().filter_map(|server| server.url.as_ref()));
    let urls: Vec<_> = urls.chain(file.providers.values().filter_map(|provider| provider.base_url.as_ref())).collect();
    let headers = http_tools().map(|http| &http.headers).chain(file.mcp.values().map(|server| &server.headers));
    let headers: Vec<_> = headers.chain(file.providers.values().map(|provider| &provider.headers)).flatten().collect();

    let mut names = HashSet::new();
    names.extend(file.tools.values().filter_map(|tool| tool.env.clone()).flatten());
    names.extend(file.mcp.values().flat_map(|server| server.env.clone()));
    names.extend(urls.iter().chain(headers.iter().map(|(_, value)| value)).flat_map(|text| variables_in(text)));
    let mut secrets = Secrets::of_environment(|name| names.contains(name) || is_of_built_in_provider(name));
    for variable in file.providers.values().filter_map(|provider| provider.api_key_env.as_ref()) {
        secrets.add_header("authorization", &format!("${{{variable}}}"));
    }
    for url in urls {
        secrets.add_url(url);
    }
    for (name, value) in headers {
        secrets.add_header(name, value);
    }
    secrets
}

fn is_of_built_in_provider(variable: &str) -> bool {
    variable.ends_with("_API_KEY") || variable.ends_with("_AUTH_TOKEN") || variable.starts_with("AWS_")
}
