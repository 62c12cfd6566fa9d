//! `regie sessions`.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::format::{count, table};
use super::terminal::{print, print_json, say};
use super::{Exit, Outcome};
use crate::job::JobError;
use crate::store::{Archive, SqliteStore};

pub(super) fn list(store: &Path, json: bool) -> Outcome {
    let sessions = Archive::open(store)?.sessions(None)?;
    if json {
        return print_json(&sessions);
    }
    if sessions.is_empty() {
        return print("No sessions.");
    }
    let rows = sessions.iter().map(|session| {
        let last = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(session.last_at));
        vec![session.name.clone(), session.tasks.to_string(), session.cost_usd.to_string(), last.to_string()]
    });
    print(table(&["Session", "messages", "cost", "last message"], rows.collect()))
}

pub(super) async fn delete(store: &Path, name: &str) -> Outcome {
    let archive = Archive::open(store)?;
    // Opening the store locks it, so no run is in the middle of the session.
    let locked_store = SqliteStore::open(store)?;
    let deleted = archive.delete_session(name, true)?.unwrap_or(0);
    drop(archive);
    locked_store.close().await;
    if deleted == 0 {
        return Err(JobError::file(store, format!("it holds no session `{name}`")));
    }
    say(format!("Deleted the session `{name}` and its {}.", count(deleted as u64, "message")));
    Ok(Exit::Done)
}
