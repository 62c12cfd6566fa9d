//! The connection to NATS, and the streams and key-value bucket of one job.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, GetStreamError, GetStreamErrorKind, PublishErrorKind,
};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy, Stream};
use async_nats::jetstream::{self, ErrorCode, kv};
use async_nats::{ConnectOptions, ServerAddr};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::job::JobError;
use crate::store::{Result, StoreError};

/// A task whose worker has not been heard from for this long goes to another.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(8);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for NATS to elect new leaders several times over.
const RETRY_FOR: Duration = Duration::from_secs(60);
/// The queue's one durable consumer, which all workers share.
const WORKERS: &str = "workers";

pub(super) struct Connection {
    /// The job's name, made fit for a stream's name or a subject.
    pub(super) job_name: String,
    context: jetstream::Context,
    replicas: usize,
}

/// Repeats an operation through an election or a reconnection.
pub(super) async fn with_retries<T, E: Display, F: Future<Output = Result<T, E>>>(
    mut operation: impl FnMut() -> F,
) -> Result<T> {
    let deadline = Instant::now() + RETRY_FOR;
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

impl Connection {
    pub(super) async fn connect(urls: &str, job_name: &str) -> Result<Self, JobError> {
        let servers = urls.split(',').map(|url| url.trim().parse()).collect::<Result<Vec<ServerAddr>, _>>();
        // No message repeats a URL, which may hold a password.
        let servers = servers.map_err(|_| cannot_connect("--cluster takes URLs such as nats://127.0.0.1:4222"))?;
        let options = connect_options(&servers).await?;
        let client = options.connect(servers).await.map_err(cannot_connect)?;
        let server = client.server_info();
        if !server.jetstream {
            return Err(cannot_connect("the server runs without JetStream; start it with --jetstream"));
        }
        let replicas = if server.cluster.is_some() { 3 } else { 1 };
        let context =
            jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).ack_timeout(REQUEST_TIMEOUT).build(client);
        let job_name = job_name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        Ok(Self { job_name, context, replicas })
    }

    fn bucket_name(&self) -> String {
        format!("regie_{}", self.job_name)
    }

    pub(super) async fn bucket(&self) -> Option<kv::Store> {
        self.context.get_key_value(self.bucket_name()).await.ok()
    }

    pub(super) async fn create_bucket(&self) -> Result<kv::Store> {
        // A bucket is a stream of this shape. The client's own call for it fails on NATS 2.9, and
        // would let followers answer reads, which may be behind.
        let config = stream::Config {
            name: format!("KV_{}", self.bucket_name()),
            subjects: vec![format!("$KV.{}.>", self.bucket_name())],
            max_messages_per_subject: 1,
            discard: DiscardPolicy::New,
            ..Default::default()
        };
        self.create_stream(config).await?;
        with_retries(|| self.context.get_key_value(self.bucket_name())).await
    }

    async fn create_stream(&self, config: stream::Config) -> Result<Stream> {
        let create =
            |num_replicas| self.context.get_or_create_stream(stream::Config { num_replicas, ..config.clone() });
        with_retries(async || match create(self.replicas).await {
            // A lone leaf node names a cluster too.
            Err(error) if is_not_clustered(&error) => create(1).await,
            outcome => outcome,
        })
        .await
    }

    pub(super) async fn delete_bucket(&self) {
        self.delete_stream(&format!("KV_{}", self.bucket_name())).await;
    }

    pub(super) fn stream(&self, epoch: &str, kind: StreamKind) -> JobStream {
        let kind = match kind {
            StreamKind::Tasks => "tasks",
            StreamKind::Journal => "journal",
        };
        let name = format!("regie_{}_{epoch}_{kind}", self.job_name);
        let prefix = format!("regie.{}.{epoch}.{kind}", self.job_name);
        JobStream { context: self.context.clone(), name, prefix }
    }

    pub(super) async fn create_streams(&self, epoch: &str) -> Result<()> {
        for (kind, retention) in
            [(StreamKind::Tasks, RetentionPolicy::WorkQueue), (StreamKind::Journal, RetentionPolicy::Limits)]
        {
            let JobStream { name, prefix, .. } = self.stream(epoch, kind);
            let config =
                stream::Config { name, subjects: vec![format!("{prefix}.*")], retention, ..Default::default() };
            self.create_stream(config).await?;
        }
        let tasks = self.stream(epoch, StreamKind::Tasks).handle().await?;
        let config = pull::Config {
            durable_name: Some(WORKERS.to_owned()),
            ack_wait: ACK_WAIT,
            max_ack_pending: -1,
            ..Default::default()
        };
        with_retries(|| tasks.get_or_create_consumer(WORKERS, config.clone())).await?;
        Ok(())
    }

    pub(super) async fn delete_streams(&self, epoch: &str) {
        for kind in [StreamKind::Tasks, StreamKind::Journal] {
            self.delete_stream(&self.stream(epoch, kind).name).await;
        }
    }

    /// A failure is ignored: the run is over, and the stream holds nothing that the store lacks.
    async fn delete_stream(&self, stream: &str) {
        let attempt = async || match self.context.delete_stream(stream).await {
            Err(error) if !is_not_found(&error) => Err(error),
            _ => Ok(()),
        };
        let _ = tokio::time::timeout(RETRY_FOR / 6, with_retries(attempt)).await;
    }

    pub(super) async fn task_queue(&self, epoch: &str) -> Result<PullConsumer> {
        let tasks = self.stream(epoch, StreamKind::Tasks).handle().await?;
        with_retries(|| tasks.get_consumer(WORKERS)).await
    }
}

fn cannot_connect(why: impl Display) -> JobError {
    JobError::new(format!("cannot connect to NATS: {why}"))
}

/// Takes credentials from the first URL that has them, and files from the environment.
async fn connect_options(servers: &[ServerAddr]) -> Result<ConnectOptions, JobError> {
    let file = |variable: &str| std::env::var_os(variable).map(PathBuf::from);
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let options = ConnectOptions::new().name("regie").ping_interval(REQUEST_TIMEOUT);
    let mut options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
        Some((user, Some(password))) => options.user_and_password(decode(user), decode(password)),
        Some((token, None)) => options.token(decode(token)),
        None => options,
    };
    if let Some(path) = file("NATS_CREDS") {
        let with_credentials = options.credentials_file(path).await;
        options = with_credentials.map_err(|error| cannot_connect(format!("NATS_CREDS: {error}")))?;
    }
    if let Some(path) = file("NATS_CA") {
        options = options.add_root_certificates(path).require_tls(true);
    }
    if let Some(certificate) = file("NATS_CERT")
        && let Some(key) = file("NATS_KEY")
    {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    Ok(options)
}

fn is_not_found(error: &GetStreamError) -> bool {
    matches!(error.kind(), GetStreamErrorKind::JetStream(why) if why.error_code() == ErrorCode::STREAM_NOT_FOUND)
}

fn is_not_clustered(error: &CreateStreamError) -> bool {
    matches!(error.kind(), CreateStreamErrorKind::JetStream(why) if why.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED)
}

/// A value of the bucket and its revision.
pub(super) async fn read_value<T: DeserializeOwned>(bucket: &kv::Store, key: &str) -> Result<Option<(T, u64)>> {
    let entry = match tokio::time::timeout(REQUEST_TIMEOUT, bucket.entry(key)).await {
        Ok(Ok(Some(entry))) => entry,
        Ok(Ok(None)) => return Ok(None),
        Ok(Err(error)) => return Err(StoreError::failed(&error)),
        Err(elapsed) => return Err(StoreError::failed(&elapsed)),
    };
    let value = serde_json::from_slice(&entry.value).map_err(|error| StoreError::failed(&error))?;
    Ok(Some((value, entry.revision)))
}

#[derive(Clone, Copy)]
pub(super) enum StreamKind {
    Tasks,
    Journal,
}

/// One of the job's two streams. It has one subject for each task.
#[derive(Clone)]
pub(super) struct JobStream {
    context: jetstream::Context,
    name: String,
    prefix: String,
}

impl JobStream {
    /// The client's handle, for reading the stream and making consumers.
    pub(super) async fn handle(&self) -> Result<Stream> {
        with_retries(|| self.context.get_stream(&self.name)).await
    }

    /// Whether NATS says that the stream does not exist, as opposed to not answering.
    pub(super) async fn is_deleted(&self) -> bool {
        self.context.get_stream(&self.name).await.is_err_and(|error| is_not_found(&error))
    }

    /// The most that one message can carry, beside its subject and headers.
    pub(super) fn max_bytes(&self) -> usize {
        self.context.client().max_payload().saturating_sub(1024)
    }

    /// Lets writes in, or refuses them. A closed stream listens only on a subject that nobody writes to.
    pub(super) async fn set_open(&self, open: bool) -> Result<()> {
        let mut config = self.handle().await?.cached_info().config.clone();
        let subjects = vec![format!("{}.{}", self.prefix, if open { "*" } else { "closed" })];
        if config.subjects != subjects {
            config.subjects = subjects;
            with_retries(|| self.context.update_stream(&config)).await?;
        }
        Ok(())
    }

    /// The id is hashed, since it may hold characters that a subject may not.
    pub(super) fn subject(&self, task: &str) -> String {
        format!("{}.{:032x}", self.prefix, xxhash_rust::xxh3::xxh3_128(task.as_bytes()))
    }

    /// Publishes if the task's last message is the one at `after`, where zero means that it has
    /// none. Returns the new message's sequence, or `None` if that was not so.
    pub(super) async fn publish(&self, task: &str, after: u64, payload: Bytes) -> Result<Option<u64>> {
        let attempt = async || {
            let message = PublishMessage::build().payload(payload.clone()).expected_last_subject_sequence(after);
            match self.context.send_publish(self.subject(task), message).await?.await {
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
                Err(error) => Err(error),
                Ok(acknowledgement) => Ok(Some(acknowledgement.sequence)),
            }
        };
        with_retries(attempt).await
    }
}
