//! The clouds that resell models: their addresses, and whose prices they follow.

use reqwest::Url;

use super::price_table::{self, ModelFacts};
use super::{Api, ProviderError};
use crate::env::setting;

/// What Bedrock and Vertex add for an endpoint that stays within a region.
const REGIONAL_FACTOR: f64 = 1.1;
const GOVCLOUD_FACTOR: f64 = 1.2;
/// What Azure's most expensive data zone adds, before GPT-6 and from then on.
const DATA_ZONE_FACTORS: (f64, f64) = (1.1, 1.2);
const AZURE_GOVERNMENT: &str = ".azure.us";
const AZURE_GOVERNMENT_FACTOR: f64 = 1.375;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Cloud {
    Azure,
    Bedrock,
    Vertex,
}

impl Cloud {
    pub(super) fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    pub(super) fn at(host: &str, api: Api) -> Option<Self> {
        const AZURE: &[&str] = &[".openai", ".cognitiveservices", ".services.ai"];
        let at_azure = host.strip_suffix(".azure.com").or_else(|| host.strip_suffix(AZURE_GOVERNMENT));
        if at_azure.is_some_and(|rest| AZURE.iter().any(|service| rest.ends_with(service))) {
            Some(Self::Azure)
        } else if BedrockHost::of(host).is_some() {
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

    /// The maker's facts of a model that is named as at this cloud.
    pub(super) fn facts(self, id: &str) -> Option<ModelFacts> {
        let name = match self {
            // Each host of an open model has its own price.
            Self::Azure if id.starts_with("gpt-oss") => return None,
            Self::Azure => id,
            // Older ids end in a version, as in `-v1:0`.
            Self::Bedrock => id.rsplit_once("anthropic.")?.1.split("-v").next()?,
            Self::Vertex => id.trim_end_matches("@default"),
        };
        let maker = if name.starts_with("claude") { "anthropic" } else { "openai" };
        let mut facts = price_table::find(&format!("{maker}/{}", name.replace('@', "-")))?;
        // The cheaper tiers are sold by the makers alone.
        facts.tiers.retain(|_, share| *share >= 1.0);
        Some(facts)
    }

    /// The factor on the maker's price. Nothing shows which kind an Azure deployment is, so it has the highest.
    pub(super) fn price_factor(self, id: &str, base_url: &Url) -> f64 {
        let host = base_url.host_str().unwrap_or_default();
        let aws_region = || BedrockHost::of(host).map(|host| host.region.to_owned()).or_else(aws_region);
        match self {
            Self::Azure if host.ends_with(AZURE_GOVERNMENT) => AZURE_GOVERNMENT_FACTOR,
            Self::Azure if ["claude", "gpt-3", "gpt-4", "gpt-5", "o"].iter().any(|&old| id.starts_with(old)) => {
                DATA_ZONE_FACTORS.0
            }
            Self::Azure => DATA_ZONE_FACTORS.1,
            Self::Bedrock if aws_region().is_some_and(|region| region.starts_with("us-gov")) => GOVCLOUD_FACTOR,
            Self::Bedrock if id.starts_with("global.") => 1.0,
            Self::Vertex if base_url.path().contains("/locations/global") => 1.0,
            Self::Bedrock | Self::Vertex => REGIONAL_FACTOR,
        }
    }
}

fn vertex_host(region: &str) -> String {
    match region {
        "global" => "aiplatform.googleapis.com".to_owned(),
        "us" | "eu" => format!("aiplatform.{region}.rep.googleapis.com"),
        _ => format!("{region}-aiplatform.googleapis.com"),
    }
}

/// What the host of one of Bedrock's two Messages endpoints tells.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct BedrockHost<'a> {
    /// The service's name in a signature.
    pub(super) service: &'static str,
    pub(super) region: &'a str,
}

impl<'a> BedrockHost<'a> {
    pub(super) const DEFAULT_SERVICE: &'static str = "bedrock-mantle";

    pub(super) fn of(host: &'a str) -> Option<Self> {
        let (endpoint, rest) = host.split_once('.')?;
        let (region, domain) = rest.split_once('.')?;
        match (endpoint, domain) {
            ("bedrock-mantle", "api.aws") => Some(Self { service: Self::DEFAULT_SERVICE, region }),
            ("bedrock-runtime" | "bedrock-runtime-fips", "amazonaws.com" | "api.aws") => {
                Some(Self { service: "bedrock", region })
            }
            _ => None,
        }
    }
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
        assert_eq!(dollars("https://a.services.ai.azure.com/anthropic", "claude-haiku-4-5"), Some(0.11));
        assert_eq!(dollars("https://a.services.ai.azure.com/anthropic", "my-deployment"), None);
        assert_eq!(dollars(&format!("https://{vertex}/global"), "claude-sonnet-5-5@default"), Some(0.2));
        let runtime = "https://bedrock-runtime.us-east-1.amazonaws.com/anthropic";
        assert_eq!(dollars(runtime, "global.anthropic.claude-haiku-4-5-20251001-v1:0"), Some(0.1));
        assert_eq!(dollars(&bedrock.replace("us-east", "us-gov-west"), "anthropic.claude-haiku-4-5"), Some(0.12));
    }

    #[test]
    fn azure_costs_as_its_most_expensive_data_zone_unless_the_job_knows_better() {
        let azure = Provider::new("work", Api::OpenAiResponses, "https://a.openai.azure.com/openai/v1").unwrap();
        let dollars = |azure: &Provider, id| azure.model(id).price.unwrap().of(&Usage::new(100_000, 0)).dollars();
        assert_eq!([dollars(&azure, "gpt-4.1"), dollars(&azure, "gpt-6.1-terra")], [0.22, 0.12]);
        let government = Provider::new("work", Api::OpenAiResponses, "https://a.openai.azure.us/openai/v1").unwrap();
        assert_eq!((dollars(&government, "gpt-4.1"), azure.model("gpt-oss-120b").price), (0.275, None));
        assert_eq!(dollars(&azure.price_factor(1.0), "gpt-6.1-terra"), 0.1);
    }

    #[test]
    fn each_of_bedrocks_hosts_is_signed_for_its_own_service() {
        let service = |host| super::BedrockHost::of(host).map(|host| (host.service, host.region));
        assert_eq!(service("bedrock-mantle.eu-west-1.api.aws"), Some(("bedrock-mantle", "eu-west-1")));
        assert_eq!(service("bedrock-runtime.eu-west-1.amazonaws.com"), Some(("bedrock", "eu-west-1")));
        assert_eq!(service("bedrock-runtime.eu-west-1.amazonaws.com.example.com"), None);
    }
}
