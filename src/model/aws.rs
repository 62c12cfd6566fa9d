//! AWS credentials, and the signature that Bedrock takes instead of a key.

use secrecy::SecretString;
use serde_json::Value;

use crate::env::setting;

#[derive(Debug)]
pub(super) struct AwsKeys {
    pub(super) id: String,
    pub(super) secret: SecretString,
    pub(super) session_token: Option<SecretString>,
}

impl AwsKeys {
    pub(super) fn from_variables() -> Option<Self> {
        Some(Self {
            id: setting("AWS_ACCESS_KEY_ID")?,
            secret: setting("AWS_SECRET_ACCESS_KEY")?.into(),
            session_token: setting("AWS_SESSION_TOKEN").map(Into::into),
        })
    }

    /// From what `aws configure export-credentials` prints.
    pub(super) fn from_json(text: &str) -> Option<Self> {
        let keys: Value = serde_json::from_str(text).ok()?;
        Some(Self {
            id: keys["AccessKeyId"].as_str()?.to_owned(),
            secret: keys["SecretAccessKey"].as_str()?.into(),
            session_token: keys["SessionToken"].as_str().map(Into::into),
        })
    }

    #[cfg(feature = "aws")]
    pub(super) fn sign(&self, request: &mut reqwest::Request, body: &[u8]) -> Result<(), String> {
        use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
        use secrecy::ExposeSecret;

        use super::cloud::{BedrockHost, aws_region};

        let host = BedrockHost::of(request.url().host_str().unwrap_or_default());
        let service = host.as_ref().map_or(BedrockHost::DEFAULT_SERVICE, |host| host.service);
        let region = host
            .map(|host| host.region.to_owned())
            .or_else(aws_region)
            .ok_or("set AWS_REGION, which a signature needs")?;
        let token = self.session_token.as_ref().map(|token| token.expose_secret().to_owned());
        let keys = aws_credential_types::Credentials::new(&self.id, self.secret.expose_secret(), token, None, "regie");
        let identity = keys.into();
        let parameters = aws_sigv4::sign::v4::SigningParams::builder()
            .identity(&identity)
            .region(&region)
            .name(service)
            .time(std::time::SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| error.to_string())?;

        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signable =
            SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, SignableBody::Bytes(body));
        let signed = signable.and_then(|signable| sign(signable, &parameters.into()));
        let (instructions, _) = signed.map_err(|error| error.to_string())?.into_parts();
        for header in instructions.into_parts().0 {
            super::credentials::set_secret_header(request, header.name(), header.value())?;
        }
        Ok(())
    }

    #[cfg(not(feature = "aws"))]
    pub(super) fn sign(&self, _: &mut reqwest::Request, _: &[u8]) -> Result<(), String> {
        Err(format!("signing as {} needs Regie's feature `aws`", self.id))
    }
}
