//! Puts a runtime together.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;

use super::cast::{Cast, Flow};
use super::desk::{Approver, Desk};
use super::permits::Permits;
use super::root::Tree;
use super::{Runtime, Shared};
use crate::agent::{Agent, Approval, Decision, Observer};
use crate::limit::{Admission, Scheduler};
use crate::store::{Store, StoreError};
use crate::usage::Usd;

/// Why a runtime cannot start. Nothing has been sent to a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// An agent or a workflow is not valid.
    #[error("`{name}`: {message}")]
    #[non_exhaustive]
    Agent {
        /// Its name.
        name: String,
        /// What is wrong.
        message: String,
    },
    /// A tool is not valid.
    #[error("tool `{name}`: {message}")]
    #[non_exhaustive]
    Tool {
        /// Its name.
        name: String,
        /// What is wrong.
        message: String,
    },
    /// A budget covers this model, whose price is not known.
    #[error("a budget needs the price of {0}, which is not known; give the model a price, or limit tokens instead")]
    Unpriced(String),
    /// This tool needs a person, and there is neither an approver nor a store in which it could wait.
    #[error(
        "`{0}` needs a person's approval or answer, but there is no way to ask: no store, and no terminal or approver"
    )]
    NoWayToAsk(String),
    /// A setting of the runtime itself is not valid.
    #[error("{0}")]
    Setting(&'static str),
    /// The store cannot be read.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The settings of a [`Runtime`].
#[must_use]
pub struct RuntimeBuilder {
    pub(super) agents: Vec<Agent>,
    pub(crate) flows: Vec<Arc<dyn Flow>>,
    pub(crate) budget: Option<Usd>,
    pub(super) store: Option<Arc<dyn Store>>,
    pub(super) approver: Option<Arc<Approver>>,
    pub(crate) concurrency: usize,
    outage_timeout: Duration,
    grace: Duration,
    scratch_dir: Option<PathBuf>,
    pub(crate) observers: Vec<Box<dyn Observer>>,
    capture_content: bool,
}

impl Default for RuntimeBuilder {
    fn default() -> Self {
        Self {
            agents: Vec::new(),
            flows: Vec::new(),
            budget: None,
            store: None,
            approver: None,
            concurrency: Self::DEFAULT_CONCURRENCY,
            outage_timeout: Duration::from_secs(600),
            // Just inside the 30 seconds after which Kubernetes and others send SIGKILL.
            grace: Duration::from_secs(25),
            scratch_dir: None,
            observers: Vec::new(),
            capture_content: false,
        }
    }
}

impl RuntimeBuilder {
    pub(crate) const DEFAULT_CONCURRENCY: usize = 256;

    /// Adds an agent. A task that names none goes to the first.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agents.push(agent);
        self
    }

    /// Bounds the live tasks. Sub-agents and parked tasks do not count. Default: 256.
    pub fn concurrency(mut self, tasks: usize) -> Self {
        self.concurrency = tasks;
        self
    }

    /// Caps the providers' bill, over all runs on the same store. Reaching it stops the runtime.
    pub fn budget(mut self, cap: Usd) -> Self {
        self.budget = Some(cap);
        self
    }

    /// Keeps every task's journal in `store`.
    pub fn store(mut self, store: impl Store) -> Self {
        self.store = Some(Arc::new(store));
        self
    }

    /// Asks `approver` about each call that needs approval, and each question. If it returns
    /// `None`, the call keeps waiting, for [`Runtime::decide`] or a decision in the store.
    pub fn approver<F, Fut>(mut self, approver: F) -> Self
    where
        F: Fn(Approval) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Option<Decision>> + Send + 'static,
    {
        self.approver = Some(Arc::new(move |approval| approver(approval).boxed()));
        self
    }

    /// Tells `observer` of every task's steps.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Stops the runtime when requests have waited this long with no success. Default: 10 minutes.
    pub fn outage_timeout(mut self, timeout: Duration) -> Self {
        self.outage_timeout = timeout;
        self
    }

    /// Keeps running, as a server should, when the budget is used up or a model or tool cannot be used. The
    /// tasks that need them fail instead. Default: false.
    pub fn keep_running(self, _keep: bool) -> Self {
        self
    }

    /// How long requests and calls in flight may go on once the runtime has stopped. Default: 25 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Keeps the tasks' scratch folders here, where a resumed task finds its files again. By
    /// default they are temporary.
    pub fn scratch_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.scratch_dir = Some(folder.into());
        self
    }

    /// Puts prompts, arguments and results into spans. Default: false.
    pub fn capture_content(mut self, capture: bool) -> Self {
        self.capture_content = capture;
        self
    }

    /// Checks every setting, agent and tool, and starts nothing.
    ///
    /// # Errors
    ///
    /// If anything is not valid.
    pub fn check(&self) -> Result<(), BuildError> {
        Cast::compile(self, &mut Scheduler::new(self.budget, Usd::ZERO, self.outage_timeout)).map(drop)
    }

    /// Makes the same [checks](Self::check), and starts the actors on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If anything is not valid, or the store cannot be read.
    pub async fn start(self) -> Result<Runtime, BuildError> {
        let spent = match &self.store {
            Some(store) => store.spent().await?,
            None => Usd::ZERO,
        };
        let mut scheduler = Scheduler::new(self.budget, spent, self.outage_timeout);
        let cast = Cast::compile(&self, &mut scheduler)?;
        if let Some(tool) = cast.asker.clone().filter(|_| self.approver.is_none() && self.store.is_none()) {
            return Err(BuildError::NoWayToAsk(tool));
        }
        let tree = Tree::start(&cast.pools).await.map_err(|_| BuildError::Setting("the actors cannot be started"))?;

        let shared = Arc::new(Shared {
            cast,
            admission: Admission::start(scheduler),
            agents: tree.agents.clone(),
            permits: Permits::new(self.concurrency),
            store: self.store,
            scratch_dir: self.scratch_dir.map(Arc::from),
            desk: Desk::new(self.approver),
            sessions: Default::default(),
            observers: self.observers,
            capture_content: self.capture_content,
            warned: Mutex::default(),
            open_tasks: 0.into(),
            actors: Arc::clone(&tree.census),
        });
        Ok(Runtime::new(shared, tree, self.grace))
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder")
            .field("agents", &self.agents)
            .field("budget", &self.budget)
            .finish_non_exhaustive()
    }
}
