//! Whose server a provider is, where that changes what it must be sent.

/// A server with habits of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vendor {
    OpenAi,
    Azure,
    Gemini,
    OpenRouter,
    Groq,
    Mistral,
    DeepSeek,
    /// Ollama and the simulator, which follow any schema as it is written.
    Local,
    Other,
}

impl Vendor {
    /// By its host, or else by its name, so that it is known behind a proxy too. The name `openai` tells
    /// nothing, since `OPENAI_BASE_URL` is the usual way to reach any compatible server.
    pub(super) fn of(name: &str, host: &str) -> Self {
        match host {
            "api.openai.com" => return Self::OpenAi,
            _ if is_regional_openai(host) => return Self::OpenAi,
            "generativelanguage.googleapis.com" => return Self::Gemini,
            "openrouter.ai" | "eu.openrouter.ai" => return Self::OpenRouter,
            "api.groq.com" => return Self::Groq,
            "api.mistral.ai" | "codestral.mistral.ai" => return Self::Mistral,
            "api.deepseek.com" => return Self::DeepSeek,
            _ => {}
        }
        match name {
            "gemini" => Self::Gemini,
            "openrouter" => Self::OpenRouter,
            "groq" => Self::Groq,
            "mistral" => Self::Mistral,
            "deepseek" => Self::DeepSeek,
            "ollama" | "sim" => Self::Local,
            _ => Self::Other,
        }
    }

    /// The maker of a model whose demands hold whoever serves it.
    pub(super) fn maker_of(id: &str) -> Option<Self> {
        const MISTRAL: &[&str] = &["mistral", "mixtral", "ministral", "magistral", "codestral", "devstral", "pixtral"];
        let id = id.to_lowercase();
        if id.contains("gemini") {
            Some(Self::Gemini)
        } else if MISTRAL.iter().any(|name| id.contains(name)) {
            Some(Self::Mistral)
        } else {
            None
        }
    }
}

/// Whether requests are processed within one region, as at `eu.api.openai.com`.
pub(super) fn is_regional_openai(host: &str) -> bool {
    host.ends_with(".api.openai.com")
}
