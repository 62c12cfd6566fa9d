//! The clouds that resell models: their addresses, and whose prices they follow.

use reqwest::Url;

use super::price_table::{self, ModelFacts};
use super::{Api, ProviderError};
use crate::env::setting;

/// What Bedrock and Vertex add for an endpoint that stays within a region.
const REGIONAL_FACTOR: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cloud {
    Azure,
    Bedrock,
    Vertex,
}

impl Cloud {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "azure" => Some(Self::Azure),
            "bedrock" => Some(Self::Bedrock),
            "vertex" => Some(Self::Vertex),
            _ => None,
        }
    }

    pub(super) fn at(host: &str, api: Api) -> Option<Self> {
        const AZURE: &[&str] = &[".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"];
        if AZURE.iter().any(|domain| host.ends_with(domain)) {
            Some(Self::Azure)
        } else if bedrock_region(host).is_some() {
            Some(Self::Bedrock)
        } else if api == Api::Anthropic && host.contains("aiplatform.") && host.ends_with(".googleapis.com") {
            Some(Self::Vertex)
        } else {
            None
        }
    }

    /// From the environment. `address` is the value of the cloud's own variable for that.
    pub(super) fn base_url(self, address: Option<String>) -> Result<String, ProviderError> {
        let missing = |variable: &str| ProviderError::MissingSetting(variable.to_owned());
        match self {
            Self::Azure => {
                let address = address.ok_or_else(|| missing("AZURE_OPENAI_ENDPOINT"))?;
                let resource = address.trim_end_matches('/').trim_end_matches("/v1").trim_end_matches("/openai");
                Ok(format!("{resource}/openai/v1"))
            }
            Self::Bedrock => match (address, aws_region()) {
                (Some(address), _) => Ok(address),
                (None, Some(region)) => Ok(format!("https://bedrock-mantle.{region}.api.aws/anthropic")),
                (None, None) => Err(missing("AWS_REGION")),
            },
            Self::Vertex => {
                let region = host_label("CLOUD_ML_REGION").ok_or_else(|| missing("CLOUD_ML_REGION"))?;
                let project = setting("ANTHROPIC_VERTEX_PROJECT_ID").or_else(|| setting("GOOGLE_CLOUD_PROJECT"));
                let project = project.ok_or_else(|| missing("ANTHROPIC_VERTEX_PROJECT_ID"))?;
                let address = address.unwrap_or_else(|| format!("https://{}/v1", vertex_host(&region)));
                let address = Url::parse(&address).map_err(|_| ProviderError::BaseUrl)?;
                Ok(crate::net::below(&address, ["projects", &project, "locations", &region]).into())
            }
        }
    }

    /// The maker's facts of a model that is named as at this cloud, and the factor on its price.
    pub(super) fn facts(self, id: &str, base_url: &Url) -> Option<(ModelFacts, f64)> {
        let (name, is_regional) = match self {
            Self::Azure => (id.to_owned(), false),
            Self::Bedrock => (id.rsplit_once("anthropic.")?.1.to_owned(), !id.starts_with("global.")),
            Self::Vertex => (id.replace('@', "-"), !base_url.path().contains("/locations/global")),
        };
        let maker = if name.starts_with("claude") { "anthropic" } else { "openai" };
        let mut facts = price_table::find(&format!("{maker}/{name}"))?;
        // The cheaper tiers are sold by the makers alone.
        facts.tiers.retain(|_, share| *share >= 1.0);
        Some((facts, if is_regional { REGIONAL_FACTOR } else { 1.0 }))
    }
}

fn vertex_host(region: &str) -> String {
    match region {
        "global" => "aiplatform.googleapis.com".to_owned(),
        "us" | "eu" => format!("aiplatform.{region}.rep.googleapis.com"),
        _ => format!("{region}-aiplatform.googleapis.com"),
    }
}

pub(super) fn bedrock_region(host: &str) -> Option<&str> {
    host.strip_prefix("bedrock-mantle.")?.strip_suffix(".api.aws")
}

pub(super) fn aws_region() -> Option<String> {
    host_label("AWS_REGION").or_else(|| host_label("AWS_DEFAULT_REGION"))
}

/// Anything but a region's name could send the key to another host.
fn host_label(variable: &str) -> Option<String> {
    setting(variable).filter(|label| label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
}

#[cfg(test)]
mod tests {
    use crate::model::{Api, Provider};
    use crate::usage::Usage;

    #[test]
    fn a_cloud_has_the_makers_price_and_a_tenth_more_within_a_region() {
        let dollars = |base_url: &str, id: &str| {
            let model = Provider::new("work", Api::Anthropic, base_url).unwrap().model(id);
            model.price.map(|price| price.of(&Usage::new(100_000, 0)).dollars())
        };
        let vertex = "aiplatform.googleapis.com/v1/projects/p/locations";
        assert_eq!(dollars(&format!("https://{vertex}/global"), "claude-haiku-4-5@20251001"), Some(0.1));
        assert_eq!(dollars(&format!("https://us-east5-{vertex}/us-east5"), "claude-haiku-4-5"), Some(0.11));
        let bedrock = "https://bedrock-mantle.us-east-1.api.aws/anthropic";
        assert_eq!(dollars(bedrock, "anthropic.claude-haiku-4-5"), Some(0.11));
        assert_eq!(dollars("https://a.services.ai.azure.com/anthropic", "claude-haiku-4-5"), Some(0.1));
        assert_eq!(dollars("https://a.services.ai.azure.com/anthropic", "my-deployment"), None);
    }
}
