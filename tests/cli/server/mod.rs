//! `regie serve`, as its callers see it over HTTP.

mod approvals;
mod budgets;
mod cache;
mod events;
mod idempotency;
mod limits;
mod metrics;
mod openai;
mod restarts;
mod search;
mod sessions;
mod tasks;
mod users;

use crate::support::*;

const ANN: &str = "token-of-ann-0123456789";
const BOB: &str = "token-of-bob-0123456789";
const ADMIN: &str = "token-of-admin-0123456789";

/// A job with two plain users, and an admin who may approve.
fn with_users() -> Rig {
    let mut rig = Rig::new();
    rig.env("ANN_TOKEN", ANN).env("BOB_TOKEN", BOB).env("ADMIN_TOKEN", ADMIN);
    rig.job(
        "[users]
         ann = { token_env = 'ANN_TOKEN' }
         bob = { token_env = 'BOB_TOKEN' }
         admin = { token_env = 'ADMIN_TOKEN', admin = true, approve = true }",
    );
    rig
}

/// A task whose id is also its prompt.
fn task(id: &str) -> Value {
    json!({"id": id, "input": id})
}

fn message(session: &str, id: &str) -> Value {
    json!({"id": id, "input": id, "session": session})
}
