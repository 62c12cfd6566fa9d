//! The connection, and the streams and bucket of one job.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::{GetStreamError, GetStreamErrorKind, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy, Stream};
use async_nats::jetstream::{self, ErrorCode, kv};
use async_nats::{ConnectOptions, ServerAddr};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::job::JobError;
use crate::store::StoreError;

/// A task whose worker has not been heard from for this long goes to another.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(8);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for NATS to elect new leaders several times over.
const PATIENCE: Duration = Duration::from_secs(60);
const WORKERS: &str = "workers";

pub(super) struct Nats {
    pub(super) name: String,
    context: jetstream::Context,
    replicas: usize,
}

/// Repeats an operation through an election or a reconnection.
pub(super) async fn patiently<T, E: Display, F: Future<Output = Result<T, E>>>(
    mut operation: impl FnMut() -> F,
) -> Result<T, StoreError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match operation().await {
            Ok(output) => return Ok(output),
            Err(error) if Instant::now() > deadline => {
                return Err(StoreError::Failed(format!("NATS cannot be used: {error}")));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(fastrand::u64(50..250))).await,
        }
    }
}

impl Nats {
    pub(super) async fn connect(urls: &str, name: &str) -> Result<Self, JobError> {
        // No message repeats a URL, which may hold a password.
        let failed = |why: &dyn Display| JobError::new(format!("cannot connect to NATS: {why}"));
        let servers = urls.split(',').map(|url| url.trim().parse()).collect::<Result<Vec<ServerAddr>, _>>();
        let servers = servers.map_err(|_| failed(&"--cluster takes URLs such as nats://127.0.0.1:4222"))?;
        let file = |variable: &str| std::env::var_os(variable).map(PathBuf::from);
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = ConnectOptions::new().name("regie").ping_interval(REQUEST_TIMEOUT);
        let mut options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => options.user_and_password(decoded(user), decoded(password)),
            Some((token, None)) => options.token(decoded(token)),
            None => options,
        };
        if let Some(path) = file("NATS_CREDS") {
            options = options.credentials_file(path).await.map_err(|error| failed(&format!("NATS_CREDS: {error}")))?;
        }
        if let Some(path) = file("NATS_CA") {
            options = options.add_root_certificates(path).require_tls(true);
        }
        if let Some((certificate, key)) = file("NATS_CERT").zip(file("NATS_KEY")) {
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        let client = options.connect(servers).await.map_err(|error| failed(&error))?;
        let server = client.server_info();
        if !server.jetstream {
            return Err(failed(&"the server runs without JetStream; start it with --jetstream"));
        }
        let replicas = if server.cluster.is_some() { 3 } else { 1 };
        let context =
            jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).ack_timeout(REQUEST_TIMEOUT).build(client);
        Ok(Self { name: name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"), context, replicas })
    }

    fn bucket_name(&self) -> String {
        format!("regie_{}", self.name)
    }

    pub(super) async fn bucket(&self) -> Option<kv::Store> {
        self.context.get_key_value(self.bucket_name()).await.ok()
    }

    pub(super) async fn create_bucket(&self) -> Result<kv::Store, StoreError> {
        // A bucket is a stream of this shape. The client's own call for it fails on NATS 2.9, and
        // would let followers answer reads, which may be behind.
        let config = stream::Config {
            name: format!("KV_{}", self.bucket_name()),
            subjects: vec![format!("$KV.{}.>", self.bucket_name())],
            max_messages_per_subject: 1,
            discard: DiscardPolicy::New,
            num_replicas: self.replicas,
            ..Default::default()
        };
        patiently(|| self.context.get_or_create_stream(config.clone())).await?;
        patiently(|| self.context.get_key_value(self.bucket_name())).await
    }

    pub(super) async fn delete_bucket(&self) {
        self.delete(&format!("KV_{}", self.bucket_name())).await;
    }

    pub(super) fn channel(&self, epoch: &str, kind: Kind) -> Channel {
        let kind = match kind {
            Kind::Tasks => "tasks",
            Kind::Journal => "journal",
        };
        let (name, prefix) =
            (format!("regie_{}_{epoch}_{kind}", self.name), format!("regie.{}.{epoch}.{kind}", self.name));
        Channel { context: self.context.clone(), name, prefix }
    }

    pub(super) async fn create_streams(&self, epoch: &str) -> Result<(), StoreError> {
        for (kind, retention) in [(Kind::Tasks, RetentionPolicy::WorkQueue), (Kind::Journal, RetentionPolicy::Limits)] {
            let Channel { name, prefix, .. } = self.channel(epoch, kind);
            let config = stream::Config {
                name,
                subjects: vec![format!("{prefix}.*")],
                retention,
                num_replicas: self.replicas,
                ..Default::default()
            };
            patiently(|| self.context.get_or_create_stream(config.clone())).await?;
        }
        let tasks = self.channel(epoch, Kind::Tasks).stream().await?;
        let config = pull::Config {
            durable_name: Some(WORKERS.to_owned()),
            ack_wait: ACK_WAIT,
            max_ack_pending: -1,
            ..Default::default()
        };
        patiently(|| tasks.get_or_create_consumer(WORKERS, config.clone())).await.map(drop)
    }

    pub(super) async fn delete_streams(&self, epoch: &str) {
        for kind in [Kind::Tasks, Kind::Journal] {
            self.delete(&self.channel(epoch, kind).name).await;
        }
    }

    /// The run is over either way, and a stream that is left holds nothing that the store lacks.
    async fn delete(&self, stream: &str) {
        let attempt = async || match self.context.delete_stream(stream).await {
            Err(error) if !is_not_found(&error) => Err(error),
            _ => Ok(()),
        };
        let _ = tokio::time::timeout(PATIENCE / 6, patiently(attempt)).await;
    }

    pub(super) async fn queue(&self, epoch: &str) -> Result<PullConsumer, StoreError> {
        let tasks = self.channel(epoch, Kind::Tasks).stream().await?;
        patiently(|| tasks.get_consumer(WORKERS)).await
    }
}

fn is_not_found(error: &GetStreamError) -> bool {
    matches!(error.kind(), GetStreamErrorKind::JetStream(why) if why.error_code() == ErrorCode::STREAM_NOT_FOUND)
}

/// A value of the bucket and its revision.
pub(super) async fn read<T: DeserializeOwned>(bucket: &kv::Store, key: &str) -> Result<Option<(T, u64)>, StoreError> {
    let entry =
        tokio::time::timeout(REQUEST_TIMEOUT, bucket.entry(key)).await.map_err(|error| StoreError::failed(&error))?;
    let Some(entry) = entry.map_err(|error| StoreError::failed(&error))? else { return Ok(None) };
    Ok(Some((serde_json::from_slice(&entry.value).map_err(|error| StoreError::failed(&error))?, entry.revision)))
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Tasks,
    Journal,
}

/// A stream with one subject for each task.
#[derive(Clone)]
pub(super) struct Channel {
    context: jetstream::Context,
    name: String,
    prefix: String,
}

impl Channel {
    pub(super) async fn stream(&self) -> Result<Stream, StoreError> {
        patiently(|| self.context.get_stream(&self.name)).await
    }

    /// Whether NATS says that the stream does not exist, as opposed to not answering.
    pub(super) async fn is_deleted(&self) -> bool {
        self.context.get_stream(&self.name).await.is_err_and(|error| is_not_found(&error))
    }

    /// The most that one message can carry, beside its subject and headers.
    pub(super) fn max_bytes(&self) -> usize {
        self.context.client().max_payload().saturating_sub(1024)
    }

    /// A stream that is not open listens on a subject that nobody writes to.
    pub(super) async fn set_open(&self, open: bool) -> Result<(), StoreError> {
        let mut config = self.stream().await?.cached_info().config.clone();
        let subjects = vec![format!("{}.{}", self.prefix, if open { "*" } else { "closed" })];
        if std::mem::replace(&mut config.subjects, subjects) != config.subjects {
            patiently(|| self.context.update_stream(&config)).await?;
        }
        Ok(())
    }

    /// An id may hold anything, and a subject may not.
    pub(super) fn subject(&self, task: &str) -> String {
        format!("{}.{:032x}", self.prefix, xxhash_rust::xxh3::xxh3_128(task.as_bytes()))
    }

    /// Publishes if the task's last message is the one at `after`, where zero means that it has
    /// none. Returns the new message's sequence, or `None` if that was not so.
    pub(super) async fn publish(&self, task: &str, after: u64, payload: Bytes) -> Result<Option<u64>, StoreError> {
        let attempt = async || {
            let message = PublishMessage::build().payload(payload.clone()).expected_last_subject_sequence(after);
            match self.context.send_publish(self.subject(task), message).await?.await {
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
                acknowledged => acknowledged.map(|acknowledgement| Some(acknowledgement.sequence)),
            }
        };
        patiently(attempt).await
    }
}
