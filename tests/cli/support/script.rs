//! Scripts that many tests share.

use serde_json::json;

use super::{Reply, Request};

/// One reply for each turn of a conversation, then "done".
pub fn in_turn<const N: usize>(replies: [Reply; N]) -> impl Fn(&Request) -> Reply + Send {
    move |request| replies.get(request.turn()).cloned().unwrap_or_else(|| Reply::say("done"))
}

/// This reply to a task's very first request, and "done" to all others.
pub fn at_first(reply: Reply) -> impl Fn(&Request) -> Reply + Send {
    move |request| if request.turn() + request.attempt == 0 { reply.clone() } else { Reply::say("done") }
}

/// Calls the tool `work` for this many turns, never twice alike, and then says "finished PROMPT".
pub fn work(request: &Request, turns: usize) -> Reply {
    let task = format!("{:.30}", request.prompt());
    match request.turn() {
        turn if turn < turns => Reply::call("work", json!({"task": task, "turn": turn})),
        _ => Reply::say(format!("finished {task}")),
    }
}
