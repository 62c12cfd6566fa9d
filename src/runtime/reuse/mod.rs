//! Finds the reply to a request that was made before: by another variant of the row, by a task whose request is still
//! in flight, or in any run that shares the cache.

mod flight;
mod key;
mod row;
mod twins;
mod weak_map;

use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use self::flight::Claim;
use self::flight::Flight;
use self::key::KeyHasher;
pub(super) use self::key::{digest_of, setup_of};
use self::row::{RowReplies, batched_requests};
pub(super) use self::twins::Twins;
use self::weak_map::WeakMap;
use crate::agent::{BranchPath, Start, TaskKey, TaskState};
use crate::store::replies::{KeptReply, ReplyStore, RequestKey};
use crate::store::{Result, Store};

/// Where the tasks of one runtime find replies.
pub(super) struct Reuse {
    cache: Option<Arc<dyn ReplyStore>>,
    /// Takes the place of a cache for judges alone.
    verdicts: Option<Arc<dyn ReplyStore>>,
    store: Option<Arc<dyn Store>>,
    /// The variants whose tasks the store may hold.
    stored_variants: Vec<Arc<str>>,
    flights: WeakMap<RequestKey, Flight>,
    rows: WeakMap<(Arc<str>, Option<NonZeroU32>), RowReplies>,
    /// Keeps the replies of the newest row for those of its variants that have yet to be submitted.
    newest_row: Mutex<Option<Arc<RowReplies>>>,
}

impl Reuse {
    pub(super) fn new(
        cache: Option<Arc<dyn ReplyStore>>,
        verdicts: Option<Arc<dyn ReplyStore>>,
        store: Option<Arc<dyn Store>>,
        stored_variants: Vec<Arc<str>>,
    ) -> Arc<Self> {
        let (flights, rows) = (WeakMap::new(), WeakMap::new());
        Arc::new(Self { cache, verdicts, store, stored_variants, flights, rows, newest_row: Mutex::default() })
    }

    /// `None` if the task has nowhere to find a reply.
    pub(super) fn for_task(self: &Arc<Self>, key: &TaskKey, start: &Start) -> Option<Arc<TaskReuse>> {
        // A session's text must be erasable, and other runs hold the cache.
        let cache = self.cache.clone().filter(|_| start.session.is_none());
        if cache.is_none() && key.variant.is_none() && self.verdicts.is_none() {
            return None;
        }
        let mut task = self.with_cache(cache, key, start);
        task.judges = self.verdicts.clone().map(|cache| Box::new(self.with_cache(Some(cache), key, start)));
        *self.newest_row.lock() = task.row();
        Some(Arc::new(task))
    }

    fn with_cache(self: &Arc<Self>, cache: Option<Arc<dyn ReplyStore>>, key: &TaskKey, start: &Start) -> TaskReuse {
        let mut scope = KeyHasher::default();
        scope.add(key.repeat.map_or(1, NonZeroU32::get).to_le_bytes());
        match (&cache, &start.owner) {
            (None, _) => scope.add("row").add(&*key.row),
            (Some(_), None) => scope.add(start.sample.to_le_bytes()),
            (Some(_), Some(owner)) => scope.add(start.sample.to_le_bytes()).add(owner),
        };
        let (reuse, key, scope) = (Arc::clone(self), key.clone(), scope.key());
        TaskReuse { reuse, cache, key, scope, row: Mutex::default(), claims: Mutex::default(), judges: None }
    }
}

/// One task's part in that. It outlasts a park.
pub(super) struct TaskReuse {
    reuse: Arc<Reuse>,
    cache: Option<Arc<dyn ReplyStore>>,
    key: TaskKey,
    /// Tasks with the same scope may share a reply.
    scope: RequestKey,
    row: Mutex<Option<Arc<RowReplies>>>,
    /// Those of its requests in batches, while their branches are not running.
    claims: Mutex<Vec<(Option<BranchPath>, Claim)>>,
    /// Set if its judges have a cache of their own.
    judges: Option<Box<Self>>,
}

impl TaskReuse {
    /// `None` if the branch has nowhere to find a reply.
    pub(super) fn of_branch(&self, path: Option<&BranchPath>) -> Option<&Self> {
        let judges = self.judges.as_deref().filter(|_| path.is_some_and(BranchPath::is_judging));
        judges.or((self.cache.is_some() || self.key.variant.is_some()).then_some(self))
    }

    fn row(&self) -> Option<Arc<RowReplies>> {
        self.key.variant.as_ref()?;
        let find = || self.reuse.rows.get((Arc::clone(&self.key.row), self.key.repeat));
        Some(Arc::clone(self.row.lock().get_or_insert_with(find)))
    }

    /// For a task that parks with its journal in the store.
    pub(super) fn forget_row(&self) {
        self.row.lock().take();
        self.judges.iter().for_each(|judges| judges.forget_row());
    }

    fn key_of(&self, setup: u64, messages: RequestKey) -> RequestKey {
        KeyHasher::default().add(self.scope).add(setup.to_le_bytes()).add(messages).key()
    }

    /// What identical requests queue for. `setup` is that of the first model that they may go to. One that can be
    /// answered at once does not queue behind one in a batch.
    pub(super) fn flight(&self, setup: u64, messages: RequestKey, is_batched: bool) -> Arc<Flight> {
        let mut key = self.key_of(setup, messages);
        key[0] ^= u8::from(is_batched);
        self.reuse.flights.get(key)
    }

    /// Claims the requests that an earlier run left in batches, so that no other task sends them again.
    pub(super) fn claim_batched(&self, state: &TaskState, first_setup: impl Fn(Option<&BranchPath>, u64) -> u64) {
        for (branch, setup, messages) in batched_requests(state) {
            let setup = first_setup(branch.as_ref(), setup);
            if let Some(own) = self.of_branch(branch.as_ref())
                && let Some(claim) = Claim::if_free(&own.flight(setup, messages, true))
            {
                own.leave_claim(branch, claim);
            }
        }
    }

    pub(super) fn leave_claim(&self, branch: Option<BranchPath>, claim: Claim) {
        self.claims.lock().push((branch, claim));
    }

    pub(super) fn take_claim(&self, branch: Option<&BranchPath>) -> Option<Claim> {
        self.claims.lock().extract_if(.., |(of, _)| of.as_ref() == branch).next().map(|(_, claim)| claim)
    }

    /// A reply to these messages under one of the `setups`, if there is one that `fits`.
    pub(super) async fn find(
        &self,
        setups: &[u64],
        messages: RequestKey,
        fits: impl Fn(&KeptReply) -> bool,
    ) -> Result<Option<KeptReply>> {
        if let Some(row) = self.row() {
            row.loaded.get_or_try_init(|| self.load(&row)).await?;
            if let Some(kept) = row.find(messages, &fits) {
                return Ok(Some(kept));
            }
        }
        let Some(cache) = &self.cache else { return Ok(None) };
        for &setup in setups {
            if let Some(kept) = cache.get(self.key_of(setup, messages)).await?.filter(&fits) {
                return Ok(Some(kept));
            }
        }
        Ok(None)
    }

    async fn load(&self, row: &RowReplies) -> Result<()> {
        let Some(store) = &self.reuse.store else { return Ok(()) };
        let ids = self
            .reuse
            .stored_variants
            .iter()
            .map(|name| TaskKey { variant: Some(Arc::clone(name)), ..self.key.clone() }.id());
        for records in futures::future::try_join_all(ids.map(|id| async move { store.load(&id).await })).await? {
            row.add_journal(&records.into());
        }
        Ok(())
    }

    /// Makes a new reply known to the row's other variants, and to other runs.
    pub(super) async fn keep(&self, messages: RequestKey, kept: &KeptReply) -> Result<()> {
        self.row().inspect(|row| row.add(messages, kept.clone()));
        match &self.cache {
            Some(cache) => cache.put(self.key_of(kept.setup, messages), kept).await,
            None => Ok(()),
        }
    }
}
