//! The handle, the actors behind it, and the drivers that turn the loop's steps into I/O.
//!
//! ```text
//! Runtime::submit -- permit --> lifecycle (one small future per task: load, park, finish)
//!                                   |
//!   root supervisor                 v
//!    |- agent supervisor ---- agent actor, one per thread --> driver --> request, calls
//!    `- tool supervisors ---- worker actors <-------------------------------------'
//! ```

mod agent_actor;
mod agent_supervisor;
mod billing;
mod builder;
mod calls;
mod cast;
mod desk;
mod driver;
mod handle;
mod hooks;
mod journal;
mod lifecycle;
mod permits;
mod request;
mod root;
mod sessions;
mod task;
mod thread;
mod tool_pool;
mod tool_worker;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use ractor::ActorRef;

pub use self::builder::{BuildError, RuntimeBuilder};
pub(crate) use self::cast::{Flow, FlowNeeds};
pub use self::handle::{Runtime, Stats};
pub(crate) use self::task::Past;
pub use self::task::{Task, TaskHandle, Unfinished, Update, Updates};
pub(crate) use self::thread::{Halt, Thread};
pub(crate) use self::{handle::results_first, journal::unix_millis};
use crate::agent::Observer;
use crate::limit::Admission;
use crate::store::Store;

/// What all tasks of one runtime share.
struct Shared {
    cast: cast::Cast,
    admission: Arc<Admission>,
    agents: ActorRef<agent_supervisor::Order>,
    permits: permits::Permits,
    store: Option<Arc<dyn Store>>,
    scratch_dir: Option<Arc<Path>>,
    desk: desk::Desk,
    sessions: sessions::Sessions,
    observers: Vec<Box<dyn Observer>>,
    capture_content: bool,
    warned: Mutex<HashSet<(&'static str, Arc<str>)>>,
    /// Tasks that were submitted and have not been given back.
    open_tasks: AtomicUsize,
    actors: Arc<AtomicUsize>,
}

impl Shared {
    fn warn_once(&self, kind: &'static str, model: &Arc<str>, message: impl FnOnce() -> String) {
        if self.warned.lock().insert((kind, Arc::clone(model))) {
            let message = message();
            self.observers.iter().for_each(|observer| observer.on_warning(&message));
        }
    }
}
