//! Callbacks that are told what tasks do.

use std::sync::Arc;

use super::{Record, TaskResult};

/// Is told of each step as it happens. It is called on the task's own path, so it must be quick
/// and must not block. To watch one task from async code, use [`Task::subscribe`](crate::Task::subscribe).
#[allow(unused_variables)]
pub trait Observer: Send + Sync + 'static {
    /// A record was added to the journal of `task`, at `position`. It may not be durable yet.
    fn on_record(&self, task: &str, position: usize, record: &Record) {}

    /// The task's model wrote some text. If that request then fails, the text is void.
    fn on_text(&self, task: &str, text: &str) {}

    /// A task of `agent` has ended.
    fn on_result(&self, agent: &str, result: &TaskResult) {}

    /// Something looks wrong, though work continues. Each kind is said once for each model. This is also where the
    /// standard error of a tool's process goes when no task may keep it, a few times a minute at most.
    fn on_warning(&self, message: &str) {}
}

impl<O: Observer> Observer for Option<O> {
    fn on_record(&self, task: &str, position: usize, record: &Record) {
        if let Some(observer) = self {
            observer.on_record(task, position, record);
        }
    }

    fn on_text(&self, task: &str, text: &str) {
        if let Some(observer) = self {
            observer.on_text(task, text);
        }
    }

    fn on_result(&self, agent: &str, result: &TaskResult) {
        if let Some(observer) = self {
            observer.on_result(agent, result);
        }
    }

    fn on_warning(&self, message: &str) {
        if let Some(observer) = self {
            observer.on_warning(message);
        }
    }
}

impl<O: Observer> Observer for Arc<O> {
    fn on_record(&self, task: &str, position: usize, record: &Record) {
        O::on_record(self, task, position, record);
    }

    fn on_text(&self, task: &str, text: &str) {
        O::on_text(self, task, text);
    }

    fn on_result(&self, agent: &str, result: &TaskResult) {
        O::on_result(self, agent, result);
    }

    fn on_warning(&self, message: &str) {
        O::on_warning(self, message);
    }
}
