//! Shows the world what goes into spans.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::seams::world;

pub(super) struct SpanWatcher;

fn look_for_secrets(_: &Field, value: &dyn Debug) {
    let text = format!("{value:?}");
    world(|world| world.forbid_secrets("a span", &text));
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanWatcher {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("regie")
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        attributes.record(&mut look_for_secrets);
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut look_for_secrets);
    }

    fn on_record(&self, span: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let is_request = context.metadata(span).is_some_and(|metadata| metadata.name() == "chat");
        values.record(&mut |field: &Field, value: &dyn Debug| {
            look_for_secrets(field, value);
            if is_request && field.name() == "gen_ai.usage.output_tokens" {
                let tokens: u64 = format!("{value:?}").parse().unwrap();
                world(|world| world.process.tokens_in_spans += tokens);
            }
        });
    }
}
