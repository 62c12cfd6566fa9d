//! The providers that are known by name, and the variables that their SDKs read.

use reqwest::Url;

use super::{Api, Cloud, Provider, ProviderError};
use crate::env::setting;

/// A provider that needs no configuration.
pub(crate) struct BuiltIn {
    pub(crate) name: &'static str,
    pub(crate) api: Api,
    default_url: &'static str,
    url_variable: &'static str,
    key_variables: &'static [&'static str],
}

#[rustfmt::skip]
const BUILT_IN: &[BuiltIn] = &[
    BuiltIn { name: "anthropic", api: Api::Anthropic, default_url: "https://api.anthropic.com",
        url_variable: "ANTHROPIC_BASE_URL", key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"] },
    BuiltIn { name: "openai", api: Api::OpenAiResponses, default_url: "https://api.openai.com/v1",
        url_variable: "OPENAI_BASE_URL", key_variables: &["OPENAI_API_KEY"] },
    BuiltIn { name: "gemini", api: Api::OpenAiChat, default_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        url_variable: "GEMINI_BASE_URL", key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"] },
    BuiltIn { name: "openrouter", api: Api::OpenAiChat, default_url: "https://openrouter.ai/api/v1",
        url_variable: "OPENROUTER_BASE_URL", key_variables: &["OPENROUTER_API_KEY"] },
    BuiltIn { name: "groq", api: Api::OpenAiChat, default_url: "https://api.groq.com/openai/v1",
        url_variable: "GROQ_BASE_URL", key_variables: &["GROQ_API_KEY"] },
    BuiltIn { name: "mistral", api: Api::OpenAiChat, default_url: "https://api.mistral.ai/v1",
        url_variable: "MISTRAL_BASE_URL", key_variables: &["MISTRAL_API_KEY"] },
    BuiltIn { name: "deepseek", api: Api::OpenAiChat, default_url: "https://api.deepseek.com",
        url_variable: "DEEPSEEK_BASE_URL", key_variables: &["DEEPSEEK_API_KEY"] },
    BuiltIn { name: "xai", api: Api::OpenAiChat, default_url: "https://api.x.ai/v1",
        url_variable: "XAI_BASE_URL", key_variables: &["XAI_API_KEY"] },
    BuiltIn { name: "ollama", api: Api::OpenAiChat, default_url: "http://localhost:11434/v1",
        url_variable: "OLLAMA_BASE_URL", key_variables: &[] },
    // A cloud's address depends on the account.
    BuiltIn { name: "azure", api: Api::OpenAiResponses, default_url: "",
        url_variable: "AZURE_OPENAI_ENDPOINT", key_variables: &["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"] },
    BuiltIn { name: "bedrock", api: Api::Anthropic, default_url: "",
        url_variable: "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", key_variables: &["AWS_BEARER_TOKEN_BEDROCK"] },
    BuiltIn { name: "vertex", api: Api::Anthropic, default_url: "",
        url_variable: "ANTHROPIC_VERTEX_BASE_URL", key_variables: &["CLOUDSDK_AUTH_ACCESS_TOKEN"] },
];

impl BuiltIn {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|provider| provider.name == name)
    }

    pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
        BUILT_IN.iter().map(|provider| provider.name)
    }

    /// The variables that may hold a key of any of them.
    pub(super) fn key_variables() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().flat_map(|provider| provider.key_variables).copied()
    }

    pub(crate) fn is_cloud(&self) -> bool {
        Cloud::named(self.name).is_some()
    }

    /// The provider at its usual address, with no key yet.
    pub(crate) fn provider(&self, api: Api) -> Result<Provider, ProviderError> {
        match Cloud::named(self.name) {
            Some(cloud) => Provider::at(self.name, api, &cloud.base_url(setting(self.url_variable))?, Some(cloud)),
            None => Provider::new(self.name, api, &self.base_url()),
        }
    }

    fn base_url(&self) -> String {
        if let Some(url) = setting(self.url_variable) {
            // Groq's SDK takes this variable without the path.
            if self.name == "groq" && !url.trim_end_matches('/').ends_with("/v1") {
                return format!("{}/openai/v1", url.trim_end_matches('/'));
            }
            return url;
        }
        if self.name == "ollama"
            && let Some(url) = url_from_ollama_host()
        {
            return url;
        }
        self.default_url.to_owned()
    }

    /// Gives `provider` the key and headers that this provider's SDK would read from the environment.
    pub(crate) fn authorize(&self, mut provider: Provider) -> Result<Provider, ProviderError> {
        if self.name == "openai" {
            for (variable, header) in
                [("OPENAI_ORG_ID", "openai-organization"), ("OPENAI_PROJECT_ID", "openai-project")]
            {
                if let Some(value) = setting(variable) {
                    provider = provider.header(header, &value)?;
                }
            }
        }
        if self.name == "anthropic"
            && let Some(headers) = setting("ANTHROPIC_CUSTOM_HEADERS")
        {
            for (header, value) in headers.lines().filter_map(|line| line.split_once(':')) {
                provider = provider.header(header.trim(), value.trim())?;
            }
        }
        for &variable in self.key_variables {
            let Some(key) = setting(variable) else { continue };
            if variable == "ANTHROPIC_AUTH_TOKEN" {
                return provider.header("authorization", &format!("Bearer {key}"));
            }
            return provider.api_key(&key);
        }
        if let Some(signing) = provider.with_aws_variables() {
            return Ok(signing);
        }
        match self.key_variables.first() {
            Some(&variable) => Err(ProviderError::MissingKey(variable.to_owned())),
            None => Ok(provider),
        }
    }
}

/// The base URL that `OLLAMA_HOST` gives. It may leave out the scheme and the port.
fn url_from_ollama_host() -> Option<String> {
    let host = setting("OLLAMA_HOST")?;
    let has_scheme = host.contains("://");
    let address = if has_scheme { host } else { format!("http://{host}") };
    let mut url = Url::parse(&address).ok()?;
    if !has_scheme && url.port().is_none() {
        url.set_port(Some(11434)).ok()?;
    }
    url.join("v1").ok().map(String::from)
}
