//! Who is told what tasks do.

use std::sync::Arc;

use super::{Record, TaskResult};

/// Is told of each step as it happens. It is called on the task's own path, so it must be quick
/// and must not block. To watch one task from async code, use [`Task::subscribe`](crate::Task::subscribe).
#[allow(unused_variables)]
pub trait Observer: Send + Sync + 'static {
    /// A record was added to the journal of `task`, at `position`. It may not be durable yet.
    fn on_record(&self, task: &str, position: usize, record: &Record) {}

    /// The task's model wrote some text. If that attempt then fails, the text is void.
    fn on_text(&self, task: &str, text: &str) {}

    /// A task of `agent` has ended.
    fn on_result(&self, agent: &str, result: &TaskResult) {}

    /// Something looks wrong, though work goes on. Each kind is said once for each model.
    fn on_warning(&self, message: &str) {}
}

macro_rules! forward {
    ($($container:ty: $self:ident => $inner:expr;)*) => {$(
        impl<O: Observer> Observer for $container {
            fn on_record(&$self, task: &str, position: usize, record: &Record) {
                $inner.into_iter().for_each(|inner: &O| inner.on_record(task, position, record));
            }

            fn on_text(&$self, task: &str, text: &str) {
                $inner.into_iter().for_each(|inner: &O| inner.on_text(task, text));
            }

            fn on_result(&$self, agent: &str, result: &TaskResult) {
                $inner.into_iter().for_each(|inner: &O| inner.on_result(agent, result));
            }

            fn on_warning(&$self, message: &str) {
                $inner.into_iter().for_each(|inner: &O| inner.on_warning(message));
            }
        }
    )*};
}

forward! {
    Option<O>: self => self.as_ref();
    Arc<O>: self => Some(&**self);
}
