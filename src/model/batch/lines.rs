//! A batch's results, read line by line as they arrive.

use bytes::BytesMut;
use http::Method;
use reqwest::{Response, Url};

use super::{BatchClient, HttpFailure, Outcome};
use crate::model::ModelError;
use crate::model::connections::Stream;

const MAX_LINE_BYTES: usize = 32 << 20;

/// Gives a member's id and its outcome, if the line says both.
type ReadLine = fn(&str) -> Option<(String, Outcome)>;

pub(crate) struct ResultLines<'a> {
    client: &'a BatchClient,
    _stream: Stream<'a>,
    /// `None` once it has ended.
    response: Option<Response>,
    unread: BytesMut,
    read_line: ReadLine,
}

impl<'a> ResultLines<'a> {
    pub(super) async fn open(client: &'a BatchClient, url: Url, read_line: ReadLine) -> Result<Self, HttpFailure> {
        let stream = client.endpoint.stream()?;
        let response = client.send(&stream.client, client.request(Method::GET, url)).await?;
        Ok(Self { client, _stream: stream, response: Some(response), unread: BytesMut::new(), read_line })
    }

    /// A line that cannot be read is skipped, as when a download is cut within it. Its member then has no outcome.
    pub(crate) async fn next(&mut self) -> Result<Option<(String, Outcome)>, ModelError> {
        while let Some(line) = self.next_line().await? {
            let Some((member, mut outcome)) = (self.read_line)(&String::from_utf8_lossy(&line)) else { continue };
            if let Outcome::Failed { kind, message, .. } = &mut outcome {
                *message = self.client.endpoint.hide_secrets(ModelError::new(*kind, &message)).message;
            }
            if let Outcome::Reply(body) = &mut outcome {
                self.hide_key_in_model(body).await;
            }
            return Ok(Some((member, outcome)));
        }
        Ok(None)
    }

    /// The body goes into the store as it is. Its answer is left alone, since a placeholder key may be a plain word.
    async fn hide_key_in_model(&mut self, body: &mut String) {
        #[derive(serde::Deserialize)]
        struct Named {
            model: String,
        }

        let Ok(Named { model }) = serde_json::from_str(body) else { return };
        let mut hidden = model.clone();
        self.client.endpoint.hide_key(&mut hidden).await;
        if hidden != model {
            *body = body.replace(&model, &hidden);
        }
    }

    async fn next_line(&mut self) -> Result<Option<BytesMut>, ModelError> {
        let endpoint = &self.client.endpoint;
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                return Ok(Some(self.unread.split_to(searched + end + 1)));
            }
            searched = self.unread.len();
            if searched > MAX_LINE_BYTES {
                return Err(ModelError::broken("a result of a batch is larger than 32 MiB"));
            }
            let Some(response) = &mut self.response else { return Ok((searched > 0).then(|| self.unread.split())) };
            let chunk = tokio::time::timeout(endpoint.idle_timeout, response.chunk()).await;
            match chunk.map_err(|_| ModelError::timed_out("the download of a batch's results stalled"))? {
                Ok(Some(chunk)) => self.unread.extend_from_slice(&chunk),
                Ok(None) => self.response = None,
                Err(error) => return Err(endpoint.transport_error(error)),
            }
        }
    }
}
