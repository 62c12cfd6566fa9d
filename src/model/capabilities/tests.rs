use super::*;
use crate::model::{Api, Provider};

fn at(host: &str, api: Api, id: &str) -> Capabilities {
    named("work", host, api, id)
}

fn named(name: &str, host: &str, api: Api, id: &str) -> Capabilities {
    Provider::new(name, api, &format!("https://{host}/v1")).unwrap().model(id).capabilities().clone()
}

const BEDROCK: [&str; 2] = ["bedrock-mantle.us-east-1.api.aws", "bedrock-runtime.us-east-1.amazonaws.com"];
const VERTEX: &str = "aiplatform.googleapis.com";

#[test]
fn every_host_of_openai_and_azure_is_known() {
    let azure = ["a.openai.azure.com", "a.cognitiveservices.azure.com", "a.services.ai.azure.com"];
    for host in ["api.openai.com", "eu.api.openai.com"].iter().chain(&azure) {
        for api in [Api::OpenAiChat, Api::OpenAiResponses] {
            let supports = at(host, api, "gpt-6-luna");
            assert!(supports.max_completion_tokens && supports.cache_marks == CacheMarks::Breakpoint, "{host}");
        }
    }
    for host in ["api.openai.com.example.com", "notapi.openai.com"] {
        assert!(!named("openai", host, Api::OpenAiChat, "gpt-6-luna").max_completion_tokens, "{host}");
    }
}

#[test]
fn cache_breakpoints_start_with_gpt_5_6_also_behind_a_proxy() {
    let is_marked = |id| at("proxy.example.com", Api::OpenAiResponses, id).cache_marks == CacheMarks::Breakpoint;
    assert!(["gpt-5.6-sol", "gpt-5.10", "gpt-6-luna", "gpt-6.1-terra"].into_iter().all(is_marked));
    assert!(!["gpt-5.5", "gpt-5-mini", "gpt-4o", "gpt-35-turbo", "gpt-oss-120b", "o3"].into_iter().any(is_marked));
}

#[test]
fn claude_at_bedrock_and_vertex_has_no_output_format_and_smaller_images() {
    for host in BEDROCK.into_iter().chain([VERTEX]) {
        let supports = at(host, Api::Anthropic, "claude-sonnet-5-5");
        assert!(!supports.structured_output && !supports.batches, "{host}");
        assert_eq!(supports.max_image_bytes, Some(3_750_000));
    }
    let direct = named("anthropic", "api.anthropic.com", Api::Anthropic, "claude-sonnet-5-5");
    assert!(direct.structured_output && direct.batches);
    assert_eq!((direct.max_image_bytes, direct.max_pdf_pages), (Some(7_500_000), Some(600)));
}

#[test]
fn a_pdf_has_a_hundred_pages_below_a_window_of_a_million() {
    assert_eq!(named("anthropic", "api.anthropic.com", Api::Anthropic, "claude-haiku-4-5").max_pdf_pages, Some(100));
    assert_eq!(at(BEDROCK[0], Api::Anthropic, "anthropic.claude-haiku-4-5").max_pdf_pages, Some(100));
}

#[test]
fn batches_of_another_shape_are_not_offered() {
    for host in ["api.x.ai", "a.openai.azure.com", "api.mistral.ai", "openrouter.ai"] {
        assert!(!at(host, Api::OpenAiChat, "any").batches, "{host}");
    }
    assert!(at("api.openai.com", Api::OpenAiChat, "any").batches);
}

#[test]
fn a_claude_that_the_price_table_lacks_refuses_what_its_generation_does() {
    use Setting::{ForcedCall, Temperature};
    let refuses = |id| named("anthropic", "api.anthropic.com", Api::Anthropic, id).refuses;
    for id in ["claude-sonnet-5-6", "claude-opus-5-6", "claude-opus-5-9", "claude-haiku-7"] {
        assert_eq!(refuses(id), [Temperature, ForcedCall], "{id}");
    }
    assert_eq!(refuses("claude-sonnet-4-9"), [Temperature]);
    assert_eq!([refuses("claude-haiku-4-5"), refuses("claude-sonnet-4-20250514")], [[], []]);
}

#[test]
fn a_model_that_sees_images_takes_them_without_a_bound() {
    let supports = named("xai", "api.x.ai", Api::OpenAiChat, "grok-4.3");
    assert!(supports.images && !supports.pdfs);
    assert!(!named("deepseek", "api.deepseek.com", Api::OpenAiChat, "deepseek-chat").images);
}

#[test]
fn changes_are_checked_as_they_are_read() {
    let read = |text| toml::from_str::<CapabilityChanges>(text).map_err(|error| error.to_string());
    let mut supports = Capabilities::default();
    read("batches = false\nrefuses = ['temperature']").unwrap().apply(&mut supports);
    assert_eq!(supports, Capabilities { batches: false, refuses: vec![Setting::Temperature], ..Default::default() });
    assert!(read("batchs = false").unwrap_err().contains("batchs"));
    assert!(read("cache_marks = 'some'").unwrap_err().contains("breakpoint"));
}
