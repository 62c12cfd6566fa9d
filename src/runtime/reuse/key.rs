//! What a request is known by: all that the model sees, and nothing of how the request is sent.

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::model::{ModelOptions, RequestPrefix};
use crate::store::replies::RequestKey;
use crate::transcript::Message;

/// Hashes a list of pieces, each with its length, so that no two lists give the same bytes.
#[derive(Default)]
pub(super) struct KeyHasher(Sha256);

impl KeyHasher {
    pub(super) fn add(&mut self, piece: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((piece.as_ref().len() as u64).to_le_bytes());
        self.0.update(piece);
        self
    }

    pub(super) fn key(&mut self) -> RequestKey {
        let digest = self.0.finalize_reset();
        std::array::from_fn(|position| digest[position])
    }
}

/// A hash of the model, its settings, the system prompt and the tools. The model does not see how it is served,
/// which counts only if it is given here.
pub(in crate::runtime) fn setup_of(prefix: &RequestPrefix, service: Option<&str>) -> u64 {
    let ModelOptions { tool_choice, temperature, reasoning_effort, output_schema, extra_body, tier: _, caches_long: _ } =
        &prefix.options;
    let settings = json!([tool_choice, temperature, reasoning_effort, output_schema, extra_body]);
    let setup = json!([prefix.model, prefix.system, prefix.tools, settings, service]);
    u128::from_le_bytes(KeyHasher::default().add(setup.to_string()).key()) as u64
}

/// A digest of the messages of a branch with this [`twin`](crate::agent::Start::twin). Attachments count by their
/// contents.
pub(in crate::runtime) fn digest_of(messages: &[Message], twin: u32) -> RequestKey {
    let mut hasher = KeyHasher::default();
    hasher.add(twin.to_le_bytes());
    for message in messages {
        match message {
            Message::User(input) => {
                hasher.add("user").add(input.as_bytes());
                input.attachments().iter().for_each(|file| _ = hasher.add("file").add(file.digest()));
            }
            Message::Assistant { reply, echo_to } => {
                hasher.add("assistant").add(json!([reply.parts, echo_to]).to_string());
            }
            Message::Results(results) => {
                for result in results {
                    hasher.add("result").add(result.as_str());
                    result.attachments().iter().for_each(|file| _ = hasher.add("file").add(file.digest()));
                }
            }
        }
    }
    hasher.key()
}
