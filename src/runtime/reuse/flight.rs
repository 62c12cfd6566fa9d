//! Lets only one of several identical requests go out at a time, and hands its reply to the others.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::store::replies::KeptReply;

/// What identical requests queue for. It holds the reply once one of them has it.
pub(in crate::runtime) type Flight = Mutex<Option<KeptReply>>;

/// The turn to look for a reply, and to send the request if there is none. Dropping it passes the turn on.
pub(in crate::runtime) struct Claim {
    pub(in crate::runtime) reply: OwnedMutexGuard<Option<KeptReply>>,
}

impl Claim {
    pub(in crate::runtime) fn if_free(flight: &Arc<Flight>) -> Option<Self> {
        Arc::clone(flight).try_lock_owned().ok().map(|reply| Self { reply })
    }

    pub(in crate::runtime) async fn in_turn(flight: Arc<Flight>) -> Self {
        Self { reply: flight.lock_owned().await }
    }
}
