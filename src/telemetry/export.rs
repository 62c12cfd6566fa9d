//! Export over OTLP, set up from the standard `OTEL_*` variables.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, Span, SpanData, SpanExporter, SpanProcessor,
};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::Metrics;
use super::transport::{GrpcThread, Transport, variable};

// The SDK's defaults of 2,048 and 512 drop most spans of a few thousand turns a second.
const QUEUED_SPANS: usize = 32_768;
const SPANS_PER_EXPORT: usize = 2048;

const CAPTURE_VARIABLE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

/// The exporters that the environment asks for. They run on threads of their own, so a slow or
/// dead collector costs spans and never time.
///
/// ```no_run
/// use regie::telemetry::Telemetry;
///
/// # async fn example(builder: regie::RuntimeBuilder) -> Result<(), Box<dyn std::error::Error>> {
/// let telemetry = Telemetry::from_env()?;
/// if let Some(subscriber) = telemetry.subscriber() {
///     tracing::subscriber::set_global_default(subscriber)?;
/// }
/// let runtime = builder.observer(telemetry.metrics()).start().await?;
/// runtime.shutdown().await;
/// let lost_spans = tokio::task::spawn_blocking(|| telemetry.shutdown()).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    meters: Option<SdkMeterProvider>,
    /// Spans that have ended and have not been exported.
    unexported: Arc<AtomicU64>,
    grpc_thread: GrpcThread,
}

/// An `OTEL_*` variable that cannot be followed.
#[derive(Debug, thiserror::Error)]
#[error("cannot export telemetry: {0}")]
pub struct TelemetryError(pub(super) String);

impl Telemetry {
    /// Reads the environment. With no endpoint set, nothing is exported.
    ///
    /// # Errors
    ///
    /// If a variable asks for something that is not supported, or names a file that cannot be used.
    pub fn from_env() -> Result<Self, TelemetryError> {
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
        let mut resource = Resource::builder();
        if !is_named {
            resource = resource.with_service_name("regie");
        }
        let resource = resource.build();
        let mut telemetry =
            Self { traces: None, meters: None, unexported: Arc::default(), grpc_thread: GrpcThread::default() };

        if let Some(transport) = Transport::of("TRACES")? {
            let exporter = transport.span_exporter(&mut telemetry.grpc_thread)?;
            let mut batches = BatchConfigBuilder::default();
            if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
                batches = batches.with_max_queue_size(QUEUED_SPANS);
            }
            if variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").is_none() {
                batches = batches.with_max_export_batch_size(SPANS_PER_EXPORT);
            }
            let processor =
                BatchSpanProcessor::builder(telemetry.counted(exporter)).with_batch_config(batches.build()).build();
            let traces = SdkTracerProvider::builder().with_span_processor(telemetry.counted(processor));
            telemetry.traces = Some(traces.with_resource(resource.clone()).build());
        }
        if let Some(transport) = Transport::of("METRICS")? {
            let exporter = transport.metric_exporter(&mut telemetry.grpc_thread)?;
            telemetry.meters =
                Some(SdkMeterProvider::builder().with_periodic_exporter(exporter).with_resource(resource).build());
        }
        Ok(telemetry)
    }

    fn counted<T>(&self, inner: T) -> Counted<T> {
        Counted { inner, unexported: Arc::clone(&self.unexported) }
    }

    /// Whether `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` asks for prompts, arguments and
    /// results in spans. Pass it to [`capture_content`](crate::RuntimeBuilder::capture_content).
    pub fn wants_content(&self) -> bool {
        matches!(variable(CAPTURE_VARIABLE).as_deref(), Some("span_only" | "span_and_event"))
    }

    /// A warning if the capture variable is set to a mode that captures nothing. Even `true` is one,
    /// as in the conventions' own instrumentation.
    pub(crate) fn warning(&self) -> Option<String> {
        let mode = variable(CAPTURE_VARIABLE)?;
        if self.traces.is_none() || mode == "no_content" || self.wants_content() {
            return None;
        }
        Some(format!("{CAPTURE_VARIABLE} is `{mode}`, which captures nothing; use span_only"))
    }

    /// A layer that exports the runtime's spans, to add to a subscriber of your own. Filter out
    /// ractor's spans, or they become traces too.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> Option<impl Layer<S> + use<S>> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.traces.as_ref()?.tracer("regie"));
        Some(
            layer
                .with_location(false)
                .with_threads(false)
                .with_target(false)
                .with_tracked_inactivity(false)
                .with_context_activation(false),
        )
    }

    /// A subscriber that exports the runtime's spans and nothing else, if traces are on.
    pub fn subscriber(&self) -> Option<impl Subscriber + Send + Sync + use<>> {
        let layer = self.layer()?;
        Some(tracing_subscriber::registry().with(layer).with(Targets::new().with_target("regie", Level::INFO)))
    }

    /// An observer that records the GenAI metrics, if metrics are on.
    pub fn metrics(&self) -> Option<Metrics> {
        self.meters.as_ref().map(|meters| Metrics::new(&meters.meter("regie")))
    }

    /// Exports what is queued, and returns how many spans never reached the collector. It blocks
    /// for up to five seconds, so call it off the async threads, after the runtime has shut down.
    pub fn shutdown(self) -> u64 {
        // A failure shows in the count.
        std::thread::scope(|threads| {
            threads.spawn(|| self.meters.as_ref().map(SdkMeterProvider::shutdown));
            self.traces.as_ref().map(SdkTracerProvider::shutdown)
        });
        self.unexported.load(Relaxed)
    }
}

/// Counts spans into the queue and out to the collector. The SDK only logs what it drops.
#[derive(Debug)]
struct Counted<T> {
    inner: T,
    unexported: Arc<AtomicU64>,
}

impl<T: SpanProcessor> SpanProcessor for Counted<T> {
    fn on_start(&self, span: &mut Span, context: &Context) {
        self.inner.on_start(span, context);
    }

    fn on_end(&self, span: SpanData) {
        if span.span_context.is_sampled() {
            self.unexported.fetch_add(1, Relaxed);
        }
        self.inner.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

impl<T: SpanExporter> SpanExporter for Counted<T> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len() as u64;
        self.inner.export(batch).await?;
        self.unexported.fetch_sub(spans, Relaxed);
        Ok(())
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
