//! The replies that the variants of one row and repeat share. Their journals are the lasting copy.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::key::digest_of;
use crate::agent::{BranchPath, Conversation, Event, TaskState};
use crate::store::replies::{KeptReply, RequestKey};
use crate::transcript::Stop;

/// It is in memory only while a task of its row is live.
#[derive(Default)]
pub(super) struct RowReplies {
    /// Set once the journals in the store have been read.
    pub(super) loaded: OnceCell<()>,
    /// By the digest of the messages, oldest first.
    replies: Mutex<HashMap<RequestKey, Vec<KeptReply>>>,
}

impl RowReplies {
    pub(super) fn find(&self, messages: RequestKey, fits: impl Fn(&KeptReply) -> bool) -> Option<KeptReply> {
        self.replies.lock().get(&messages)?.iter().rfind(|kept| fits(kept)).cloned()
    }

    pub(super) fn add(&self, messages: RequestKey, reply: KeptReply) {
        self.replies.lock().entry(messages).or_default().push(reply);
    }

    /// Adds the replies of a task's last attempt, without any that was cut off or that failed its branch.
    pub(super) fn add_journal(&self, state: &TaskState) {
        let renewal = state.start_of(None).map_or(0, |start| start.renewal);
        for (path, start) in state.branch_starts() {
            let (mut conversation, mut last) = (Conversation::default(), None);
            for event in state.branch(path.map(|path| &**path)) {
                if let Event::Replied { model, reply, setup, cut_off_at: None, .. } = event {
                    let cost_usd = event.original_cost();
                    let (model, reply) = (Arc::clone(model), Arc::clone(reply));
                    let kept = KeptReply { model, setup: *setup, reply, cost_usd, renewal };
                    let is_whole = matches!(kept.reply.stop, Stop::End | Stop::Pause);
                    let new = is_whole.then(|| (digest_of(&conversation.messages, start.twin), kept));
                    std::mem::replace(&mut last, new).into_iter().for_each(|(messages, kept)| self.add(messages, kept));
                }
                last.take_if(|_| event.failure().is_some());
                conversation.apply(event);
            }
            last.into_iter().for_each(|(messages, kept)| self.add(messages, kept));
        }
    }
}

/// The branch, the setup and the digest of the messages of each request that waits in a batch.
pub(super) fn batched_requests(state: &TaskState) -> impl Iterator<Item = (Option<BranchPath>, u64, RequestKey)> {
    state.branch_starts().filter_map(|(path, start)| {
        let conversation = Conversation::replay(state.branch(path.map(|path| &**path)));
        Some((path.cloned(), conversation.batched()?.setup, digest_of(&conversation.messages, start.twin)))
    })
}
